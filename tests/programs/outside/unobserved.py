"""Prints what this package has added to a process after each kind of use."""

import os
import sys
from types import BuiltinFunctionType

import compiled_pickle
import datasets
import torch

hooks = []
sys.addaudithook(lambda event, _: hooks.append(event) if event == "sys.addaudithook" else None)


def report():
    is_patched = not isinstance(os.stat, BuiltinFunctionType)
    print(len(hooks), is_patched, "compiled_pickle._outside" in sys.modules)


rows = datasets.Dataset.from_dict({"n": [0]})
compiled_pickle.fingerprint(torch.nn.Linear(1, 1))
with compiled_pickle.configure(observe=False):
    rows.map(lambda row: row)
    rows.map(lambda row: {"y": torch.ones(1)})
report()
for _ in range(2):
    rows.map(lambda row: {"y": torch.ones(1)})
report()
