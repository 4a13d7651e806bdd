"""Whatever loaded before a repair loads after it, for generated checkpoints, links and commands.

A repaired folder loads into the plain model, and one that was left loads into the compiled model.
Either gives the values that it gave before. No folder is ever between the two.
"""

import hashlib
import os
import random as random_module
import shutil
from pathlib import Path

import pytest
import saved_runs
from compiled_pickle import _cli

RUN = Path("project/run")


def files_of(folder):
    return sorted(path for path in folder.iterdir() if path.is_file())


def alone(random):
    return []


def copied_with_hard_links(random):
    shutil.copytree(RUN, "other", copy_function=os.link)
    return [Path("other")]


def in_a_store(random):
    """Two revisions share some of their files."""
    os.mkdir("store")
    shutil.copytree(RUN, "other")
    for path in random.sample(files := files_of(RUN), random.randint(1, len(files))):
        blob = path.rename(Path("store", hashlib.sha1(path.read_bytes()).hexdigest()))
        Path("other", path.name).unlink()
        for link in (path, Path("other", path.name)):
            link.symlink_to(os.path.relpath(blob, link.parent))
    return [Path("other")]


def with_a_linked_twin(random):
    """A second folder of the project links to some of the run's files."""
    twin = shutil.copytree(RUN, Path("project", random.choice(["best", "z"])))
    for path in random.sample(files := files_of(twin), random.randint(1, len(files))):
        path.unlink()
        path.symlink_to(Path("..", RUN.name, path.name))
    return [twin]


def with_loops(random):
    Path("project/latest").symlink_to(RUN.name)
    (RUN / "here").symlink_to(".")
    (RUN / "up").symlink_to("..")
    return [Path("project/latest")]


def on_another_disk(random):
    RUN.rename("scratch")
    RUN.symlink_to("../scratch")
    return [Path("scratch")]


LAYOUTS = [
    alone,
    copied_with_hard_links,
    in_a_store,
    with_a_linked_twin,
    with_loops,
    on_another_disk,
]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def check(kind, layout, seed):
    random = random_module.Random(f"{kind.__name__} {layout.__name__} {seed}")
    structure = random.getrandbits(32)
    RUN.mkdir(parents=True)
    loader = kind(RUN, saved_runs.model(structure, compiled=True, weights=1), random)
    expected = loader(RUN, saved_runs.model(structure, compiled=True))
    others = layout(random)
    is_repairable = kind in saved_runs.REPAIRABLE

    def is_repaired(folder):
        try:
            found, answer = (
                loader(folder, saved_runs.model(structure, compiled=False)),
                is_repairable,
            )
        except (KeyError, AttributeError, RuntimeError):
            found, answer = loader(folder, saved_runs.model(structure, compiled=True)), False
        assert found == expected
        return answer

    def repair(*arguments):
        return _cli.main(["repair", *map(str, arguments)])

    before = contents()
    foretold = repair("project", "--dry-run")
    assert repair("project", "--output", "copy") == (0 if is_repairable else 1)
    if is_repairable:
        assert is_repaired(Path("copy/run"))
    shutil.rmtree("copy", ignore_errors=True)
    assert contents() == before

    if is_repairable and layout is not with_a_linked_twin and random.random() < 0.5:
        status = repair(random.choice(files_of(RUN)))
        assert is_repaired(RUN) or status == 1 or contents() == before
        if contents() != before:
            return

    status = repair("project")
    assert status == foretold
    assert is_repaired(RUN) == (status == 0)
    if layout is not in_a_store:  # where a clean file may be the only one that is shared
        assert (status == 0) == (is_repairable and layout is not on_another_disk)
    for folder in others:
        assert is_repaired(folder) == (status == 0 and folder.parts[0] == "project")
    assert status == 0 or contents() == before


@pytest.mark.parametrize(
    "seeds",
    [range(2), pytest.param(range(2, 12), marks=pytest.mark.exhaustive)],
    ids=["few", "many"],
)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", [*saved_runs.REPAIRABLE, saved_runs.whole_model])
def test_loading_gives_the_same_values_after_a_repair(kind, layout, seeds, tmp_path, monkeypatch):
    for seed in seeds:
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        print("seed", seed)
        check(kind, layout, seed)
