"""A hit skips a run, and with it the changes that the run made to the transform's state."""

import importlib

import pytest
import torch
from compiled_pickle._caches import skipping, trails

pytestmark = pytest.mark.datasets

STEPS = """
    import pathlib, torch
    words, top, total = {}, None, torch.zeros(())
    def row_of(y):
        with pathlib.Path(__file__).with_name("calls").open("a") as calls:
            calls.write(".")
        return {"y": float(torch.as_tensor(y))}
    def grow(row): return row_of(words.setdefault(row["x"], len(words)))
    def look_up(row): return row_of(words.get(row["x"], -1))
    def fit(row):
        global top
        top = max(top or 0, row["x"])
        return row_of(0)
    def scale(row): return row_of(row["x"] / (top or 1))
    def add(row): return row_of(total.add_(row["x"]))
    def share(row): return row_of(total - row["x"])
    def double(row): return row_of(row["x"] * 2)
    def grow_all(numbers): return [grow({"x": x}) for x in numbers]
    def look_up_all(numbers): return [look_up({"x": x}) for x in numbers]
"""


@pytest.fixture
def split(tmp_path):
    import datasets

    def split(*numbers):
        if not (folder := tmp_path / str(numbers)).exists():
            datasets.Dataset.from_dict({"x": list(map(float, numbers))}).save_to_disk(folder)
        return datasets.load_from_disk(str(folder))

    return split


@pytest.fixture
def process(helper, tmp_path):
    """Runs a program on a new copy of the steps, as the next process would. Returns the rows of
    each data set that it yields, and how many rows were computed."""
    steps = importlib.import_module(helper(STEPS))

    def run(program):
        trails.trails.clear()
        skipping._told.clear()
        (tmp_path / "calls").write_text("")
        found = [list(rows["y"]) for rows in program(importlib.reload(steps))]
        return found, len((tmp_path / "calls").read_text())

    return run


def test_later_splits_hit_even_after_the_script_is_edited(process, split):
    def program(steps):
        return [split(*numbers).map(steps.grow) for numbers in [(1, 2), (3, 1), (4, 3)]]

    expected = [[0, 1], [2, 0], [3, 2]]
    assert process(program) == (expected, 6)
    assert process(lambda steps: program(steps)) == (expected, 0)


def test_other_rows_in_the_first_split_reach_the_second(process, split):
    def after(*first):
        return process(lambda steps: [split(*each).map(steps.grow) for each in (first, (3, 1))])

    assert [after(1, 2)[0][1], after(3, 4)[0][1]] == [[2, 0], [0, 2]]
    assert [after(1, 2), after(3, 4)] == [([[0, 1], [2, 0]], 0), ([[0, 1], [0, 2]], 0)]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("grow", "look_up", [-1, 0]), ("fit", "scale", [1.5, 0.5]), ("add", "share", [0, 2])],
)
def test_a_run_is_made_again_for_another_transform(process, split, capsys, first, second, expected):
    def program(steps):
        split(1, 2).map(getattr(steps, first))
        yield split(3, 1).map(getattr(steps, second))

    assert [process(program) for _ in "abc"] == [([expected], 4), ([expected], 2), ([expected], 2)]
    assert "a later transform reads" in capsys.readouterr().err


@pytest.mark.parametrize("first", ["grow", "fit", "add"])
def test_a_transform_that_does_not_read_the_state_costs_no_miss(process, split, first):
    def program(steps):
        return [split(1, 2).map(getattr(steps, first)), split(3, 1).map(steps.double)]

    assert [process(program)[1] for _ in "ab"] == [4, 0]


def test_state_that_is_reset_between_splits(process, split):
    def program(steps):
        for numbers in [(1, 2), (3, 1)]:
            steps.words.clear()
            yield split(*numbers).map(steps.grow)

    assert [process(program) for _ in "ab"] == [([[0, 1], [0, 1]], 4), ([[0, 1], [0, 1]], 0)]


def test_a_reset_that_datasets_would_see_is_not_passed_over(process, split):
    def program(resets):
        words = {}

        def grow(row):
            return {"y": float(torch.tensor(words.setdefault(row["x"], len(words))))}

        for numbers in [(1, 2), (3, 1)]:
            yield split(*numbers).map(grow)
            if resets:
                words.clear()

    assert process(lambda steps: program(False))[0] == [[0, 1], [2, 0]]
    assert process(lambda steps: program(True))[0] == [[0, 1], [0, 1]]


def test_a_new_split_after_a_hit_is_reported_and_spoils_no_entry(process, split, capsys):
    def program(steps, **options):
        return [split(1, 2).map(steps.grow, **options), split(3, 1).map(steps.grow)]

    process(lambda steps: [split(1, 2).map(steps.grow)])
    assert "its own state" not in capsys.readouterr().err
    process(program)
    assert "without the changes of an earlier call" in capsys.readouterr().err
    assert process(lambda steps: program(steps, load_from_cache_file=False))[0][1] == [2, 0]


@pytest.mark.parametrize("content", [b"", b"\xff" * 32, b"../other"])
def test_a_damaged_file_means_a_recompute(process, split, tmp_path, content):
    def program(steps):
        return [split(*numbers).map(steps.grow) for numbers in [(1, 2), (3, 1)]]

    expected = process(program)
    for path in tmp_path.glob("*/compiled_pickle/*.state"):
        path.write_bytes(content)
    assert process(program) == expected


@pytest.mark.ecosystem
@pytest.mark.parametrize("cache", ["joblib", "from_generator"])
def test_other_caches_run_again_for_another_transform(process, tmp_path, cache):
    import datasets
    import joblib

    def through(function, numbers):
        if cache == "joblib":
            found = joblib.Memory(tmp_path, verbose=0).cache(function)(numbers)
            return {"y": [row["y"] for row in found]}
        options = {"gen_kwargs": {"numbers": numbers}, "cache_dir": str(tmp_path / "generated")}
        return datasets.Dataset.from_generator(function, **options)

    def program(steps):
        return [through(steps.grow_all, (1, 2)), through(steps.look_up_all, (3, 2))]

    expected = [[0, 1], [-1, 1]]
    assert [process(program) for _ in "abc"] == [(expected, 4), (expected, 2), (expected, 2)]
