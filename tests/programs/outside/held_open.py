"""Maps a function whose module holds a file open, and prints its result and whether it ran."""

import os

import compiled_pickle  # noqa: F401
import datasets
import torch

TABLE = open("a.txt")  # noqa: SIM115


def look_up(row):
    print("ran")
    TABLE.seek(0)
    return {"y": torch.tensor(int(TABLE.read())).item()}


if not os.path.exists("rows"):
    datasets.Dataset.from_dict({"n": [0]}).save_to_disk("rows")
print(datasets.load_from_disk("rows").map(look_up)[0]["y"])
