"""Imports what every compilation does, in the process that the tests of kernels are forked from."""

import importlib
import tempfile

from torch import _dynamo  # noqa: F401

for name in ("compile_fx", "scheduler", "codegen.cpp", "codegen.wrapper"):
    importlib.import_module(f"torch._inductor.{name}")

tempfile.tempdir = None  # each child is given its own
