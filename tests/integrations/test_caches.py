import json

import compiled_pickle
import dill
import pairs
import pytest
import shapes
import torch


@pytest.mark.ecosystem
def test_joblib_and_dask(run_program):
    stock, first, second = (
        json.loads(run_program("joblib_and_dask_hashes.py", mode, seed=seed).stdout)
        for mode, seed in (("stock", 1), ("ours", 1), ("ours", 2))
    )
    assert first["other"] == stock["other"]
    assert first.pop("computed") and first == second
    assert len({each for pair in first["torch"] for each in pair}) == 2 * len(first["torch"])


@pytest.mark.parametrize("name", ["function", "@compile", "twice", "decorator"])
@pytest.mark.parametrize("recurse", [False, True])
def test_dill_bytes_do_not_change_when_a_function_runs(name, recurse):
    in_main = pairs.define("k = 2\ndef f(x): return x * k")
    for function in (shapes.build(name), torch.compile(in_main, backend="eager")):
        before = dill.dumps(function, recurse=recurse)
        function(shapes.X)
        assert dill.dumps(function, recurse=recurse) == before


def test_dumps_gives_the_same_loadable_bytes_in_every_process(run_program, tmp_path):
    for seed in (1, 2):
        run_program("stable_dumps.py", seed, seed=seed)
    data = (tmp_path / "1").read_bytes()
    assert data == (tmp_path / "2").read_bytes()
    for name, twin in zip(shapes.BUILDERS, dill.loads(data), strict=False):
        assert compiled_pickle.compile_args(twin) == {"backend": "eager"}
        assert shapes.observe(twin) == shapes.observe(shapes.build(name, backend="eager"))


@pytest.mark.ecosystem
def test_klepto_hits_in_a_new_process(run_program):
    first, again, changed = (
        run_program("klepto_cache.py", shift, seed=seed).stdout
        for shift, seed in ((0, 1), (0, 2), (1, 3))
    )
    assert first == f"computed {again}"
    assert changed.startswith("computed") and changed != first
