"""Starts a family of models from a file of kernels, and fails if Dynamo traces any of it."""

import logging
import sys

import compiled_pickle
import torch
from replay_edits import is_same
from replay_families import build

logging.basicConfig(level=logging.INFO)
name, path, threads = sys.argv[1:]
torch.set_num_threads(int(threads))
model, inputs = build(name, seed=1)
with torch.no_grad():
    served = compiled_pickle.load_kernels(model, path)
    for _ in range(2):
        assert is_same(served(**inputs), model(**inputs))
dynamo = sys.modules.get("torch._dynamo")
assert not (dynamo and dynamo.utils.counters["stats"])
# Transformers imports Dynamo itself. It has been at work only if it has been shown a frame.
if not (dynamo and dynamo.convert_frame.input_codes.seen):
    print("without Dynamo")
