"""Converts loaded models without importing Dynamo."""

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
assert all(map(compiled_pickle.is_compiled, [models[0], *models[1]]))
assert "torch._dynamo" not in sys.modules
