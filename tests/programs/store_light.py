"""Stores compiled objects whose code does not import Dynamo, for `load_lazily.py`."""

import pickle
from pathlib import Path

import compiled_pickle  # noqa: F401
import light
import torch

own = light.Probe()
own.forward = torch.compile(own.forward, backend=light.backend)
hooked = torch.compile(light.Probe(), backend=light.backend)
hooked.register_buffer("extra", torch.ones(1))
values = [hooked, own, torch.compile(light.probe, backend=light.backend)]
if hasattr(torch.nn.Module, "compile"):
    values.append(light.Probe())
    values[-1].compile(backend=light.backend)
Path("stored").write_bytes(pickle.dumps(values))
