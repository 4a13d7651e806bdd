"""Real models and the values of other libraries, in two processes with different hash seeds."""

import json

import pytest

pytestmark = pytest.mark.ecosystem


def test_real_models_keep_one_fingerprint(run_program):
    first = json.loads(run_program("real_models.py", "use", seed=1).stdout)
    assert json.loads(run_program("real_models.py", "load", seed=2).stdout) == first
    assert len(set(first.values())) == len(first)


def test_the_values_that_datasets_has_special_cases_for(run_program):
    assert json.loads(run_program("library_values.py", seed=1).stdout) == json.loads(
        run_program("library_values.py", seed=2).stdout
    )
