"""Loads "state.pt" into a plain model, without the package."""

import sys

import shapes
import torch

shapes.Net().load_state_dict(torch.load("state.pt", weights_only=True))
assert "compiled_pickle" not in sys.modules
