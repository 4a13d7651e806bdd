"""Prints the heavy libraries that importing the package and using it have imported."""

import sys

import compiled_pickle

compiled_pickle.fingerprint({"a": [1, lambda x: x]})
print([name for name in ("torch", "numpy", "dill", "datasets") if name in sys.modules])
