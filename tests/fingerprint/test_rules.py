import json
import re
import shutil
from pathlib import Path

import pairs
import pytest
import shapes
from compiled_pickle import explain, fingerprint


@pytest.mark.parametrize("name", pairs.SAME)
def test_does_not_count(name):
    a, b = pairs.build(pairs.SAME, name)
    assert explain(a, b) == []
    assert fingerprint(a) == fingerprint(b)
    assert re.fullmatch("[0-9a-f]{32}", fingerprint(a))


@pytest.mark.parametrize("name", pairs.DIFFERENT)
def test_counts(name):
    a, b = pairs.build(pairs.DIFFERENT, name)
    assert fingerprint(a) != fingerprint(b)
    assert "has no path" not in explain(a, b)[0]


def test_every_fingerprint_is_the_same_under_other_hash_seeds_and_thread_counts(
    run_program, fork_program, tmp_path
):
    first = json.loads(run_program("fingerprint_pairs.py", seed=1).stdout)
    renamed = shutil.copy(
        Path(__file__).parents[1] / "programs" / "fingerprint_pairs.py", tmp_path / "other.py"
    )
    second = json.loads(fork_program(renamed, "one core", parent="later").stdout)
    assert len(first) == len(pairs.SAME) + len(pairs.DIFFERENT)
    assert [name for name in first if first[name] != second[name]] == []
    assert [name for name, (a, b) in first.items() if (a == b) != name.startswith("0")] == []


@pytest.mark.parametrize("name", shapes.BUILDERS)
def test_having_run_does_not_count(name):
    value = shapes.build(name, backend="aot_eager")
    before = fingerprint(value)
    value(shapes.X)
    assert fingerprint(value) == before


@pytest.mark.parametrize("name", [name for name in shapes.BUILDERS if "twice" not in name])
def test_compile_arguments_can_be_left_out(name):
    tuned, default = shapes.build(name, dynamic=True), shapes.build(name, backend="inductor")
    assert fingerprint(tuned, compile_args=False) == fingerprint(default, compile_args=False)
    assert fingerprint(tuned) != fingerprint(default)
