"""Real models and the values of other libraries, in two processes with different hash seeds."""

import json
from pathlib import Path

import pytest
from warm_parent import WarmParent

pytestmark = pytest.mark.ecosystem

PROGRAMS = Path(__file__).parents[1] / "programs"


@pytest.fixture(scope="module")
def parents():
    started = [WarmParent("compiled_pickle", "sentence_transformers", seed=seed) for seed in (1, 2)]
    yield started
    for parent in started:
        parent.close()


@pytest.fixture
def printed(parents, tmp_path):
    def run(seed, name, *arguments):
        done = parents[seed - 1].run(PROGRAMS / name, *arguments, folder=tmp_path)
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize("models", ["MiniLM", pytest.param("all", marks=pytest.mark.exhaustive)])
def test_real_models_keep_one_fingerprint(printed, models):
    first = printed(1, "real_models.py", "use", models)
    assert printed(2, "real_models.py", "load", models) == first
    assert len(set(first.values())) == len(first)


def test_everyday_objects_keep_one_fingerprint(printed):
    first = printed(1, "everyday_objects.py", "use")
    assert printed(2, "everyday_objects.py", "build") == first
    assert len(set(first.values())) == len(first)


def test_the_values_that_datasets_has_special_cases_for(printed):
    assert printed(1, "library_values.py") == printed(2, "library_values.py")
