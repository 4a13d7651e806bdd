"""Serves calls that a file of kernels does not cover, and reports the warnings of each model."""

import json
import pickle
import sys
import warnings
from pathlib import Path

import compiled_pickle
import torch
from replay_edits import functions_run
from replay_scenarios import AddOne
from torch import nn


def has_kernels(model, x):
    ran = functions_run(lambda: model(x))
    return any(code.co_name == "call" and "empty_strided_cpu" in ran[code] for code in ran)


def shapes(model):
    for shape in (5, 6, 8, (3, 5), 7):
        x = torch.rand(shape)
        assert torch.allclose(model(x), nn.GELU()(x), atol=1e-6)
    assert has_kernels(model, torch.rand(8)) and not has_kernels(model, torch.rand(7))


def threads(model):
    torch.set_num_threads(torch.get_num_threads() + 1)
    for _ in range(2):
        assert torch.allclose(model(torch.ones(8)), nn.GELU()(torch.ones(8)))
    torch.set_num_threads(torch.get_num_threads() - 1)
    assert has_kernels(model, torch.rand(8))


def gradients(model):
    x = torch.ones(8, requires_grad=True)
    found, expected = (torch.autograd.grad(f(x).sum(), x)[0] for f in (model, nn.GELU()))
    assert torch.allclose(found, expected)


def hooked(model):
    """A reduction makes Inductor miss the compiler while it generates code, and log that."""
    model._orig_mod.register_forward_pre_hook(lambda module, inputs: inputs[0].sum(-1).var(-1))
    assert torch.allclose(model(torch.ones(8, 8, 64)), torch.ones(8))


folder = Path(sys.argv[1])
torch.set_num_threads(int(sys.argv[2]))
WAYS = {
    # This comes first, as later on Inductor finds these kernels by their source.
    "threads": (threads, "pickle"),
    "shapes": (shapes, "kernels"),
    "shapes with frames": (shapes, "frames"),
    "a new hook": (hooked, "own forward"),
    "gradients": (gradients, "forward only"),
}
report = {}
for name, (use, file) in WAYS.items():
    torch.compiler.reset()
    if file == "pickle":
        model = pickle.loads((folder / file).read_bytes())
    else:
        plain = AddOne() if file == "own forward" else nn.GELU()
        model = compiled_pickle.load_kernels(plain, folder / file)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        use(model)
    report[name] = [str(each.message) for each in caught if "compiled_pickle" in str(each.message)]
print(json.dumps(report))
