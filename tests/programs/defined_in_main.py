"""Stores compiled code that is defined in `__main__`. `in_ipython.py` runs it cell by cell."""

import cloudpickle
import compiled_pickle
import dill
import shapes
import torch
from shapes import counting, plus_one


@torch.compile
def bare(x):
    return x + 1


@torch.compile(backend=counting)
def function(x):
    return x + 1


@torch.compile(backend=counting)
def recursive(x, depth=2):
    return x if depth == 0 else recursive(x + 1, depth - 1)


@plus_one
@torch.compile(backend=counting)
def wrapped(x):
    return function(x) * 2


class Model(torch.nn.Module):
    @torch.compile(backend=counting)
    def forward(self, x):
        return x * 3


values = [function, recursive, wrapped, Model(), Model().forward]

# %%

expected = [shapes.observe(value) for value in values]
for label, through in shapes.SERIALIZERS.items():
    assert [shapes.observe(through(value)) for value in values] == expected, label
    assert compiled_pickle.is_compiled(through(bare)), label
    assert compiled_pickle.compile_args(through(bare)) == {}, label
with open("stored", "wb") as file:
    cloudpickle.dump([expected, cloudpickle.dumps(values), dill.dumps(values, recurse=True)], file)
