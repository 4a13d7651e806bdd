"""Keeps kernels through in_place(), whether that comes before the pickle or after it."""

import pickle
import sys
from pathlib import Path

import torch
from compiled_pickle import in_place, keep_kernels
from kernel_models import Branching
from torch import nn

torch.set_num_threads(2)
FILE, X = Path(sys.argv[1]), torch.ones(2, 4)


class Parent(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.block = block

    def forward(self, x):
        return self.block(x)[0]


with torch.no_grad():
    if not FILE.exists():
        layers = torch.compile(nn.Sequential(nn.Linear(4, 4), nn.Tanh()))
        model = nn.Sequential(layers, Parent(torch.compile(Branching())))
        expected = keep_kernels(model)(X)
        before = pickle.dumps(model)
        FILE.write_bytes(pickle.dumps((expected, before, pickle.dumps(in_place(model)))))
    else:
        expected, *stored = pickle.loads(FILE.read_bytes())
        model = in_place(pickle.loads(stored[int(sys.argv[2])]))
        torch.testing.assert_close(pickle.loads(pickle.dumps(model))(X), expected)
        counts = torch._dynamo.utils.counters["inductor"]
        assert counts["fxgraph_cache_hit"] == 3 and not counts["fxgraph_cache_miss"], counts
