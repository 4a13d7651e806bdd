"""Compiles first and imports the package later. Arguments and copies must be the same."""

import shapes
from torch import compile

cases = [
    {"backend": shapes.counting, "fullgraph": True, "dynamic": True},
    {"backend": "aot_eager"},
    {"options": {"epilogue_fusion": False}},
]
if shapes.TORCH >= (2, 5):
    cases.append({"mode": "max-autotune", "dynamic": False})
if shapes.TORCH >= (2, 13):
    cases.append({"name": "n", "recompile_limit": 2, "isolate_recompiles": True})
early = [
    (case, compile(target, **case)) for case in cases for target in (shapes.Net(), shapes.scale)
]
built = {name: shapes.build(name) for name in shapes.NAMES}

import compiled_pickle

for case, value in early:
    assert compiled_pickle.compile_args(shapes.through_torch(value)) == case, case
options = {"triton.cudagraphs": True}
assert compiled_pickle.compile_args(compile(shapes.scale, options=options)) == {"options": options}
for name, value in built.items():
    assert compiled_pickle.fingerprint(value) == compiled_pickle.fingerprint(shapes.build(name))
    assert shapes.observe(shapes.SERIALIZERS["dill"](value)) == shapes.observe(value), name
