"""A step that uses no PyTorch keeps Datasets' key, and still notices its files and imported code."""

import importlib

import pytest
from compiled_pickle import configure
from pairs import define

pytestmark = pytest.mark.datasets

STEPS = """
    import pathlib, socket
    K, table = 2, None
    def scale(row):
        print(end=".")
        return {"y": row["x"] * K}
    def read(row, path):
        print(end=".")
        return {"y": float(pathlib.Path(path).read_text())}
    def load(row, path):
        global table
        table = table or [read(row, path)]
        return table[0]
"""


def stock_files(rows, function, **options):
    with configure(datasets="off"):
        return rows.map(function, **options).cache_files


def test_a_step_that_reads_nothing_keeps_datasets_key_and_leaves_no_file(rows, tmp_path):
    function = define("def f(row): return {'y': row['x']}")
    assert rows.map(function).cache_files == stock_files(rows, function)
    assert not list(tmp_path.rglob("compiled_pickle"))


@pytest.mark.parametrize("is_adopted", [False, True])
def test_imported_code_counts_and_an_existing_entry_is_found(rows, helper, capsys, is_adopted):
    steps = importlib.import_module(helper(STEPS))
    first = stock_files(rows, steps.scale) if is_adopted else rows.map(steps.scale).cache_files
    assert rows.map(steps.scale).cache_files == first == stock_files(rows, steps.scale)
    found = [rows.map(steps.scale)[0]["y"] for steps.K in (5, 2, 5)]
    assert found == [5, 2, 5] and capsys.readouterr().out == "." * 4


def test_a_changed_file_reaches_the_step_after_it(rows, helper, tmp_path, capsys):
    steps, path = importlib.import_module(helper(STEPS)), tmp_path / "a.txt"
    later = define("def f(row): return {'z': row['y']}")
    for value in (1, 9, 1):
        path.write_text(str(value))
        assert rows.map(steps.read, fn_kwargs={"path": path}).map(later)[0]["z"] == value
    assert capsys.readouterr().out == "." * 4


def test_what_it_loads_on_first_use_costs_no_miss_and_counts(rows, helper, tmp_path, capsys):
    steps, path = importlib.import_module(helper(STEPS)), tmp_path / "a.txt"
    for value in (1, 1, 9):
        path.write_text(str(value))
        steps.table = None
        for split in (rows, rows.select([1])):
            assert split.map(steps.load, fn_kwargs={"path": path})[0]["y"] == value
    assert capsys.readouterr().out == "." * 2


def test_what_cannot_be_read_is_left_to_datasets(rows, helper, capsys):
    source = f"{STEPS}\n    class K:\n        def __fingerprint__(self): 1 / 0\n        __rmul__ = lambda *_: 1\n    K = K()"
    steps = importlib.import_module(helper(source))
    assert rows.map(steps.scale).cache_files == stock_files(rows, steps.scale)
    assert capsys.readouterr() == ("..", "")
