import json

import compiled_pickle
import dill
import pairs
import pytest
import shapes
import torch


@pytest.mark.ecosystem
def test_joblib_and_dask(fork_program):
    runs = [
        fork_program("joblib_and_dask_hashes.py", mode, parent=parent)
        for mode, parent in (("stock", "stock"), ("ours", "stock"), ("ours", "later"))
    ]
    stock, first, second = (json.loads(run.stdout) for run in runs)
    assert first["other"] == stock["other"]
    assert first == second and ["computed" in run.stderr for run in runs[1:]] == [True, False]
    assert len({each for pair in first["torch"] for each in pair}) == 2 * len(first["torch"])


@pytest.mark.parametrize("name", ["function", "@compile", "twice", "decorator"])
@pytest.mark.parametrize("recurse", [False, True])
def test_dill_bytes_do_not_change_when_a_function_runs(name, recurse):
    in_main = pairs.define("k = 2\ndef f(x): return x * k")
    for function in (shapes.build(name), torch.compile(in_main, backend="eager")):
        before = dill.dumps(function, recurse=recurse)
        function(shapes.X)
        assert dill.dumps(function, recurse=recurse) == before


def test_dumps_gives_the_same_loadable_bytes_in_every_process(fork_program, tmp_path):
    fork_program("stable_dumps.py", 1)
    fork_program("stable_dumps.py", 2, parent="later")
    data = (tmp_path / "1").read_bytes()
    assert data == (tmp_path / "2").read_bytes()
    for name, twin in zip(shapes.BUILDERS, dill.loads(data), strict=False):
        assert compiled_pickle.compile_args(twin) == {"backend": "eager"}
        assert shapes.observe(twin) == shapes.observe(shapes.build(name, backend="eager"))


@pytest.mark.ecosystem
def test_klepto_hits_in_a_new_process(fork_program):
    first, again, changed = (
        fork_program("klepto_cache.py", shift, parent=parent).stdout
        for shift, parent in ((0, "stock"), (0, "later"), (1, "later"))
    )
    assert first == f"computed {again}"
    assert changed.startswith("computed") and changed != first
