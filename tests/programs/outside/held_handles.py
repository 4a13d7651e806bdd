"""Maps a function that uses the handles of handles.py, and prints whether it ran and its result."""

import os

import compiled_pickle  # noqa: F401
import datasets
import torch
from handles import total


def add(row):
    print("ran")
    return {"y": torch.tensor(total()).item()}


if not os.path.exists("rows"):
    datasets.Dataset.from_dict({"n": [0]}).save_to_disk("rows")
print(datasets.load_from_disk("rows").map(add)[0]["y"])
