"""Importing this does the first-use work of Datasets and torch, so that forks need not."""

import gc
import tempfile

import datasets
import torch

with tempfile.TemporaryDirectory() as _folder:
    datasets.Dataset.from_dict({"x": [1.0]}).save_to_disk(_folder)
    datasets.load_from_disk(_folder).map(
        lambda row, layer: row, fn_kwargs={"layer": torch.nn.Linear(1, 1)}
    )
torch.compile(lambda x: x.sin() * 2, backend="eager")(torch.ones(1))
torch._dynamo.reset()
gc.freeze()
