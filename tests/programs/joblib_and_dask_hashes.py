"""Prints the hashes that joblib and dask give to some values: "stock" or "ours"."""

import json
import sys

if sys.argv[1] != "stock":
    import compiled_pickle  # noqa: F401
import dask.base
import joblib
import numpy
import torch
import shapes


def hashes(values):
    return [[joblib.hash(value), dask.base.tokenize(value)] for value in values]


def models():
    names = ["module", "function", "bound method", "forward", "in place"]
    built = [shapes.build(name, backend="eager") for name in names]
    return [torch.ones(2), {"x": [torch.zeros(2)]}, shapes.Net(), *built]


found = {"other": hashes([1, "a", {"b": numpy.ones(2)}, shapes.scale])}
if sys.argv[1] != "stock":
    found["torch"] = hashes(models())
    assert hashes(models()) == found["torch"]

    @joblib.Memory("cache", verbose=0).cache
    def predict(model, x):
        print("computed", file=sys.stderr)
        return model(x).tolist()

    found["prediction"] = predict(models()[3], shapes.X)
print(json.dumps(found))
