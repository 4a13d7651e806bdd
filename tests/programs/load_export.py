"""Loads a stored export, and prints its outputs and the fingerprint of a new one."""

import pickle
from pathlib import Path

program, module = pickle.loads(Path("stored").read_bytes())
import compiled_pickle
from reduce.test_export import export, outputs

assert outputs(program.module()) == outputs(module)
print(outputs(module), compiled_pickle.fingerprint([export(), export().module()]))
