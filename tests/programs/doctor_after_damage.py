"""Runs `doctor` after something else has undone one of the patches."""

import sys

import torch
from compiled_pickle._cli import main

torch.nn.Module.__reduce_ex__ = object.__reduce_ex__
sys.exit(main(["doctor"]))
