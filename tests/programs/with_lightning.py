"""Compiles and copies under Lightning's wrapping of torch.compile, after the imports that are named."""

import importlib
import sys

for name in sys.argv[1:]:
    importlib.import_module(name)

import lightning
import pickle
import torch
import shapes
from compiled_pickle import compile_args, fingerprint

module = shapes.Net()
plain = fingerprint(module)
assert fingerprint(torch.compile(module)) == plain
twin = pickle.loads(pickle.dumps(torch.compile(module, backend="eager", dynamic=True)))
before = pickle.dumps(twin._compile_kwargs), fingerprint(twin)
twin(shapes.X)
assert (pickle.dumps(twin._compile_kwargs), fingerprint(twin)) == before

twin = pickle.loads(pickle.dumps(shapes.build("module", dynamic=True)))
prepared = lightning.Fabric(accelerator="cpu").setup(twin)
assert shapes.observe(prepared)[1] == 1
assert compile_args(prepared._forward_module) == {"backend": shapes.counting, "dynamic": True}
