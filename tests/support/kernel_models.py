"""Small models for the tests of kept kernels."""

import os

import torch
from torch import nn


class Branching(nn.Module):
    """Has a graph break, and a branch that depends on the data."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        y = self.linear(x).relu() + int(os.environ.get("EDIT", "1"))
        if x.sum() > 0:
            return y.sin(), torch.compiler.is_compiling()
        return y.cos(), torch.compiler.is_compiling()


def other(x):
    return x.exp() * 3, torch.compiler.is_compiling()


def conditional(x):
    """Inductor cannot cache this graph."""
    y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
    return y, torch.compiler.is_compiling()


def check(model, x, backward=False):
    """Asserts that the model runs compiled, and computes what its eager twin does."""
    with torch.compiler.set_stance("force_eager"):
        expected, _ = model(x)
    output, is_compiled = model(x)
    assert is_compiled
    torch.testing.assert_close(output, expected)
    if backward:
        weights = list(model.parameters())
        found, wanted = (torch.autograd.grad(y.sum(), weights) for y in (output, expected))
        torch.testing.assert_close(found, wanted)


def check_on_ones(model):
    """For a pool, which would pass a tensor through a socket with too long a path."""
    check(model, torch.ones(2, 4))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        return self.linear(x).tanh() + int(
            os.environ.get("EDIT", "1")
        ), torch.compiler.is_compiling()


class Stack(nn.Module):
    def __init__(self, depth=2):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(depth))
        self.name_or_path = os.urandom(4).hex()  # differs between checkpoints, and is never read

    def forward(self, x):
        are_compiled = []
        for block in self.blocks:
            x, is_compiled = block(x)
            are_compiled.append(is_compiled)
        return x, all(are_compiled)


WAYS = "whole", "blocks", "in place", "blocks in place", "forward"


def compiled_stack(way, **arguments):
    """Each call gives other weights."""
    model = Stack()
    if way == "whole":
        return torch.compile(model, **arguments)
    if way == "forward":
        model.forward = torch.compile(model.forward, **arguments)
    elif way == "in place":
        model.compile(**arguments)
    for index, block in enumerate(model.blocks):
        if way == "blocks":
            model.blocks[index] = torch.compile(block, **arguments)
        elif way == "blocks in place":
            block.compile(**arguments)
    return model
