"""Stores a compiled module as torch does without the package."""

import pickle
from pathlib import Path
import sys

import shapes
import torch

Path("stored").write_bytes(pickle.dumps(torch.compile(shapes.Net(), backend=shapes.counting)))
assert "compiled_pickle" not in sys.modules
