"""Prints the first row of a map that calls `steps.py` in the current folder."""

import os
import sys

sys.path.insert(0, os.getcwd())
import compiled_pickle  # noqa: F401
import torch
import steps
import transforms

print(transforms.rows().map(lambda row: {"y": steps.scale(torch.tensor(row["n"]))})[0]["y"])
