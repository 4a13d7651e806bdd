"""Another library has replaced a function that the observer patches, with other parameters."""

import os
import warnings

import compiled_pickle  # noqa: F401
import datasets
import torch

read = os._Environ.__getitem__
os._Environ.__getitem__ = lambda environment, name: read(environment, name)
warnings.simplefilter("ignore")
datasets.Dataset.from_dict({"n": [1]}).save_to_disk("rows")
rows = datasets.load_from_disk("rows")


def scale(row):
    return {"y": torch.tensor(float(os.environ["SCALE"])).item()}


for value in "123":
    os.environ["SCALE"] = value
    print(rows.map(scale)[0]["y"])
