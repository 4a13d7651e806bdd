"""Stores compiled objects that hold an autograd function's `apply`, or loads and runs them."""

import pickle
import sys
from pathlib import Path

import cloudpickle
import compiled_pickle  # noqa: F401
import dill
import torch


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 3


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.operators = [Double.apply]

    def forward(self, x):
        return self.operators[0](x)


double = Double.apply

if sys.argv[1] == "store":
    values = [torch.compile(each, backend="eager") for each in (Net(), lambda x: double(x))]
    stored = [cloudpickle.dumps(values), dill.dumps(values, recurse=True)]
    Path("stored").write_bytes(pickle.dumps(stored))
for data in pickle.loads(Path("stored").read_bytes()):
    for value in pickle.loads(data):
        output = value(x := torch.ones(1, requires_grad=True))
        output.backward()
        assert (output.item(), x.grad.item()) == (2, 3)
