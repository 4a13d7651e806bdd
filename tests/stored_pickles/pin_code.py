"""Writes the fingerprints of code for this Python, into format-1/code/.

python tests/stored_pickles/pin_code.py

Bytecode differs between versions of Python, and so do these. A patch release whose compiler has
changed gets a file of its own. What is committed is never written again. Where torch is installed,
they include a module and a compiled function.
"""

import importlib.util
import json
import sys
from pathlib import Path

import compiled_pickle

sys.path.insert(0, str(Path(__file__).parents[1]))
from stored_pickles import known_code

FOLDER, TAG = Path(__file__).with_name("format-1") / "code", sys.implementation.cache_tag


def pinned():
    return [json.loads(path.read_text()) for path in sorted(FOLDER.glob(f"{TAG}.*json"))]


def fingerprints():
    values = known_code.values()
    if importlib.util.find_spec("torch"):
        import torch
        from stored_pickles import stored_code

        values["module"] = stored_code.Gain()
        values["compiled"] = torch.compile(stored_code.halve, backend="eager", fullgraph=True)
    return {name: compiled_pickle.fingerprint(value) for name, value in values.items()}


if __name__ == "__main__":
    name = f"{TAG}.{sys.version_info.micro}.json" if pinned() else f"{TAG}.json"
    with (FOLDER / name).open("x") as file:
        file.write(json.dumps(fingerprints(), indent=2) + "\n")
