"""Calls on single rows give what Datasets' own loop gives, however uneven their results."""

import compiled_pickle
import datasets
import numpy
import pyarrow as pa
import pytest
import torch
from packaging import version

pytestmark = pytest.mark.datasets

ONE = torch.ones(1)


def assigns(row):
    if row["n"] % 3:
        row["text"] += "!"
    row["words"].append("more")
    return {}


def deletes(row):
    del row["text"]
    return row


def adds_later(row):
    return {"y": 1, "late": 2} if row["n"] % 10 else {"y": 1}


MAPS = {
    "whole numbers and then fractions": (lambda row: {"y": row["n"] if row["n"] < 7 else 0.5}, {}),
    "None at first": (lambda row: {"y": None if row["n"] < 7 else "some"}, {}),
    "None for a whole batch": (lambda row: {"y": None if row["n"] < 12 else "some"}, {}),
    "empty lists": (lambda row: {"y": [1.5] * (row["n"] % 3)}, {}),
    "a column in later rows only": (adds_later, {}),
    "a column in the first row only": (lambda row: {"y": 1} if row["n"] == 0 else {}, {}),
    "a column changed in some rows": (lambda row: {"text": "new"} if row["n"] % 4 else {}, {}),
    "changes in place": (assigns, {}),
    "a deleted column": (deletes, {}),
    "a removed column that is returned": (lambda row: {"n": row["n"]}, {"remove_columns": "n"}),
    "all columns removed": (lambda row: {}, {"remove_columns": ["n", "text", "words"]}),
    "None always": (lambda row: None, {}),
    "None for some rows": (lambda row: None if row["n"] % 10 == 5 else {"y": row["n"]}, {}),
    "None for the last row": (lambda row: None if row["n"] == 24 else {"y": 1}, {}),
    "tuples": (lambda row: {"y": (1e-12, row["n"] / 7)}, {}),
    "shapes": (lambda row: {"y": torch.ones(2, row["n"]).shape}, {}),
    "arrays in a dict": (lambda row: {"y": {"x": numpy.full(2, row["n"] / 7, "f4")}}, {}),
    "tensors in a list": (lambda row: {"y": [ONE * int(row["n"]), ONE / 7]}, {}),
    "a number": (lambda row: 1, {}),
    "a number later": (lambda row: 1 if row["n"] == 13 else {}, {}),
    "a table": (lambda row: pa.table({"y": [row["n"]]}), {}),
    "a table of two rows": (lambda row: pa.table({"y": [1, 2]}), {}),
    "columns": (lambda words, n: {"y": words[n % 2]}, {"input_columns": ["words", "n"]}),
    "a narrower type": (lambda row: {"n": row["n"] + 1}, {}),
    "in memory": (lambda row: {"y": row["n"]}, {"keep_in_memory": True}),
    "the writer's own size": (lambda row: {"y": row["n"]}, {"writer_batch_size": None}),
}
FILTERS = {
    "a value's truth": (lambda row: row["n"] % 3, {}),
    "all columns": (lambda row: len(row) == 3 and len(row["words"]) == 2, {}),
    "columns": (lambda n, text: n % 2 == 0, {"input_columns": ["n", "text"]}),
    "indices": (lambda row, index: index % 4 == 1, {"with_indices": True}),
}


class UsingTorch:
    def __init__(self, function):
        self.function, self.weight = function, ONE

    def __call__(self, *arguments):
        return self.function(*arguments)


def outcome(verb, function, more, format_, folder, part=slice(None)):
    columns = {"n": range(25), "text": ["a"] * 25, "words": [["b", "c"]] * 25}
    rows = datasets.Dataset.from_dict(columns).cast_column("n", datasets.Value("int16"))
    rows.save_to_disk(folder)
    rows = datasets.load_from_disk(folder).with_format(format_)
    rows = rows.select(range(25)[part])
    try:
        result = getattr(rows, verb)(UsingTorch(function), **{"writer_batch_size": 10} | more)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        # Before 3.3, Datasets checks only the first result, and a later bad one fails by chance.
        return type(error) if version.parse(datasets.__version__).release >= (3, 3) else "raises"
    return result.features, result.with_format(None).to_list()


@pytest.mark.parametrize("format_", [None, "numpy"])
@pytest.mark.parametrize(
    ("verb", "name"), [*(("map", name) for name in MAPS), *(("filter", name) for name in FILTERS)]
)
def test_computed_and_reused_rows_are_as_in_datasets_own_loop(verb, name, format_, tmp_path):
    case = verb, *(MAPS if verb == "map" else FILTERS)[name], format_
    with compiled_pickle.configure(row_cache_size=0):
        expected = outcome(*case, tmp_path / "own")
    assert outcome(*case, tmp_path / "computed") == expected
    assert outcome(*case, tmp_path / "reused") == expected


@pytest.mark.parametrize("part", [slice(0, 4), slice(3, 14)], ids=str)
@pytest.mark.parametrize("name", MAPS)
def test_so_are_new_rows_among_reused_ones(name, part, tmp_path):
    case = "map", *MAPS[name], None
    with compiled_pickle.configure(row_cache_size=0):
        expected = outcome(*case, tmp_path / "own")
    outcome(*case, tmp_path / "part", part)
    assert outcome(*case, tmp_path / "whole") == expected


def test_rows_are_not_dropped_when_only_the_first_gives_none():
    rows = datasets.Dataset.from_dict({"n": range(5)})
    with pytest.raises(ValueError, match="None for the first row"):
        rows.map(compiled_pickle.rowwise(lambda row: {"y": 1} if row["n"] else None))
