"""Starts a family of models from a file of kernels, and fails if Dynamo traces any of it."""

import logging
import sys

import compiled_pickle
import torch
from replay_edits import is_same
from replay_families import build, generate

logging.basicConfig(level=logging.INFO)
name, path, threads, *way = sys.argv[1:]
torch.set_num_threads(int(threads))
model, inputs = build(name, seed=1)
call = generate if way == ["generate"] else lambda model, inputs: model(**inputs)
with torch.no_grad():
    expected = call(model, inputs)
    served = compiled_pickle.load_kernels(model, path)
    for _ in range(2):
        assert is_same(call(served, inputs), expected)
dynamo = sys.modules.get("torch._dynamo")
assert not (dynamo and dynamo.utils.counters["stats"])
# Transformers imports Dynamo itself. It has been at work only if it has been shown a frame.
if not (dynamo and dynamo.convert_frame.input_codes.seen):
    print("without Dynamo")
