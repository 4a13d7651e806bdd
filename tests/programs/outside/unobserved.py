"""Prints what this package has added to a process after each kind of use."""

import os
import sys

hooks = []
sys.addaudithook(lambda event, _: hooks.append(event) if event == "sys.addaudithook" else None)
stat, read_variable = os.stat, type(os.environ).__getitem__

import compiled_pickle  # noqa: E402
import datasets  # noqa: E402
import torch  # noqa: E402


def report():
    is_patched = os.stat is not stat or type(os.environ).__getitem__ is not read_variable
    print(len(hooks), is_patched, "compiled_pickle._outside" in sys.modules)


rows = datasets.Dataset.from_dict({"n": [0]})
compiled_pickle.fingerprint(torch.nn.Linear(1, 1))
rows.map(lambda row: row)
with compiled_pickle.configure(observe=False):
    rows.map(lambda row: {"y": torch.ones(1)})
report()
for _ in range(2):
    rows.map(lambda row: {"y": torch.ones(1)})
report()
