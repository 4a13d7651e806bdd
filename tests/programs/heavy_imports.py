"""Prints what the import has loaded of the features, and then the heavy libraries that are loaded."""

import sys

import compiled_pickle

features = [name.split(".") for name in sys.modules if name.startswith("compiled_pickle.")]
later = {"_caches", "_checkpoint", "_fingerprint", "_kernels", "_replay", "_workers"}
print(sorted({parts[2] for parts in features if len(parts) > 2 and parts[1] in later}))
compiled_pickle.fingerprint({"a": [1, lambda x: x]})
print([name for name in ("torch", "numpy", "dill", "datasets") if name in sys.modules])
