import json

import compiled_pickle
import dill
import pairs
import pytest
import shapes
import torch

HASHES = """
    import json, sys
    if sys.argv[1] != "stock":
        import compiled_pickle
    import dask.base, joblib, numpy, torch, shapes

    def hashes(values):
        return [[joblib.hash(value), dask.base.tokenize(value)] for value in values]

    def models():
        names = ["module", "function", "bound method", "forward", "in place"]
        built = [shapes.build(name, backend="eager") for name in names]
        return [torch.ones(2), {"x": [torch.zeros(2)]}, shapes.Net(), *built]

    found = {"other": hashes([1, "a", {"b": numpy.ones(2)}, shapes.scale, shapes.Net, torch.float32])}
    if sys.argv[1] != "stock":
        found["torch"] = hashes(models())
        assert hashes(models()) == found["torch"]

        @joblib.Memory("cache", verbose=0).cache
        def predict(model, x):
            found["computed"] = True
            return model(x).tolist()

        found["prediction"] = predict(models()[3], shapes.X)
    print(json.dumps(found))
"""


@pytest.mark.ecosystem
def test_joblib_and_dask(python):
    stock, first, second = (
        json.loads(python(HASHES, mode, seed=seed).stdout)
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


DUMPS = """
    import hashlib, sys, compiled_pickle, torch, pairs, shapes

    STOP, A, B, C = frozenset("of the and to".split()), 1, 2, 3

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.tags = torch.nn.GRU(3, 2), {"x", "y", ("z", frozenset("uvw"))}

        def forward(self, x):
            return self.rnn(x)[0] * A * B * C * ("a" in {"a", "b", "c"}) * len(STOP)

    values = [shapes.build(name, backend="eager") for name in shapes.BUILDERS]
    values += [torch.compile(Model(), backend="eager"), pairs.Words("abcdef"), torch.ones(2).bfloat16()]
    data = compiled_pickle.dumps(values)
    values[0](shapes.X)
    assert compiled_pickle.dumps(values) == data
    open(sys.argv[1], "wb").write(data)
"""


def test_dumps_gives_the_same_loadable_bytes_in_every_process(python, tmp_path):
    for seed in (1, 2):
        python(DUMPS, seed, seed=seed)
    data = (tmp_path / "1").read_bytes()
    assert data == (tmp_path / "2").read_bytes()
    for name, twin in zip(shapes.BUILDERS, dill.loads(data), strict=False):
        assert compiled_pickle.compile_args(twin) == {"backend": "eager"}
        assert shapes.observe(twin) == shapes.observe(shapes.build(name, backend="eager"))


@pytest.mark.ecosystem
def test_klepto_hits_in_a_new_process(python):
    script = """
        import sys, compiled_pickle, klepto, torch, shapes

        archive = klepto.archives.dir_archive("cache", cached=False)
        keymap = klepto.keymaps.picklemap(serializer="compiled_pickle") + klepto.keymaps.hashmap(algorithm="md5")

        @klepto.inf_cache(cache=archive, keymap=keymap)
        def predict(model, x):
            print("computed", end=" ")
            return model(x).sum().item()

        model = shapes.build("module", backend="eager")
        model.linear.bias.data.add_(int(sys.argv[1]))
        print(predict(model, shapes.X))
    """
    first, again, changed = (
        python(script, shift, seed=seed).stdout for shift, seed in ((0, 1), (0, 2), (1, 3))
    )
    assert first == f"computed {again}"
    assert changed.startswith("computed") and changed != first
