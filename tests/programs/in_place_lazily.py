"""Converts loaded models without importing Dynamo, and then runs them."""

import copy
import pickle
import sys
from pathlib import Path

import compiled_pickle
import light
import torch

models = [compiled_pickle.in_place(model) for model in pickle.loads(Path("stored").read_bytes())]
models = copy.deepcopy(pickle.loads(pickle.dumps(models)))
assert [type(model) for model in models] == [light.Probe, torch.nn.Sequential]
assert "torch._dynamo" not in sys.modules
for model in models:
    model(torch.ones(1))
assert len(light.runs) == 3
