"""With every feature disabled, nothing is patched, and stored objects still load and run."""

import copy
import pickle
from pathlib import Path

import compiled_pickle
import shapes
import torch

values = pickle.loads(Path("stored").read_bytes())
assert all(shapes.observe(value)[1] for value in values)
assert shapes.observe(copy.deepcopy(values[0])) == shapes.observe(values[0])
with compiled_pickle.configure(portable_state_dicts=True):
    model = torch.compile(shapes.Net(), backend="eager", dynamic=True)
    assert compiled_pickle.compile_args(model) == {"backend": "eager", "dynamic": True}
    assert all(key.startswith("_orig_mod.") for key in model.state_dict())
    source = shapes.Net()
    compiled_pickle.load_state_dict(model, source.state_dict())
    assert torch.equal(model.linear.weight, source.linear.weight)
assert not any(feature.applied for feature in compiled_pickle._patching.features.values())
