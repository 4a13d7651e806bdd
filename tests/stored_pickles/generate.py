"""Writes the files of format 1 for this torch, into a folder named after it.

python tests/stored_pickles/generate.py

What is committed is never written again: it is what users have stored. To add a file, run this
with the release that first wrote its format on the path.
"""

import json
import pickle
import sys
from pathlib import Path

import compiled_pickle
import numpy as np
import torch
from compiled_pickle import _core
from compiled_pickle._kernels import bundle, keeping

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from shapes import TORCH, Stored
from stored_pickles import later_code
from stored_pickles import stored_code as code

X = torch.tensor([2.0, 4.0])


def compiled_values():
    def compile(value):
        return torch.compile(value, backend=code.backend, fullgraph=True)

    own, hooked = code.Gain(), compile(code.Gain())
    own.forward = compile(own.forward)
    hooked.register_forward_hook(code.add_one)
    return {
        "function": compile(code.halve),
        "decorated": code.decorated,
        "module": compile(code.Gain()),
        "hooked": hooked,
        "forward": own,
        "method": compile(code.Gain().other),
        "disabled": torch._dynamo.disable(code.halve),
    }


def compiled_in_place():
    values = {"in place": code.Gain(), "own reduce": code.Reducing()}
    for module in values.values():
        module.compile(backend=code.backend, fullgraph=True)
    return values


def linear():
    layer = torch.nn.Linear(2, 1)
    layer.load_state_dict({"weight": X[None], "bias": X[:1]})
    return layer


def known_values():
    """None holds bytecode, so their fingerprints are the same on every Python and torch."""
    loop = [1]
    loop.append(loop)
    return {
        "atoms": [None, True, -3, 2**80, 0.5, 1j, "é𝄞", b"\0", "a" * 2000],
        "containers": [{"b": (1,), "a": {"x", ("y", frozenset("z"))}}, loop, list(range(20_000))],
        "array": np.arange(6, dtype=">i4").reshape(2, 3).T,
        "tensor": torch.arange(3_000_000, dtype=torch.int32),
        "sparse": X.to_sparse(),
        "module": torch.nn.Sequential(linear(), torch.nn.ReLU()).eval(),
        "compiled": torch.compile(linear(), backend="eager", fullgraph=True),
    }


def with_kernels():
    """A payload in the real format, with placeholders for its native code and for a GPU that no
    host has."""
    graph = bundle.Stored(
        "halve",
        False,
        1,
        "/sm_00",
        (("inductor", "key", b"entry"),),
        (("kernel", b"library"),),
        b"",
    )
    record = Stored(_core._safe_record, 1, "compile", {})
    return Stored(
        _core._function, Stored(keeping.load_kernels, record, bundle.pack([graph])), code.halve
    )


def exported():
    program = torch.export.export(code.Gain(), (X,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # names the folder that this runs in
    return program


def exported_module():
    """It checks its inputs with bytecode, so it opens on this Python only."""
    return torch.export.export(later_code.Choosing(), (X,)).module()


def carriers():
    values = {"in a class": later_code.Decorated(), "under a decorator": later_code.under_no_grad}
    return {name: compiled_pickle.keep_kernels(value) for name, value in values.items()}


def with_shapes_spec():
    from torch.fx.experimental.dynamic_spec import ShapesSpec, ShapeVar, TensorSpec

    size = ShapeVar("size", max=64)
    spec = ShapesSpec({"x": TensorSpec([size])}, assumptions=[size > 1])
    return torch.compile(code.halve, backend=code.backend, shapes_spec=spec)


def pickled(make, *arguments):
    return lambda path: path.write_bytes(pickle.dumps(make(), *arguments))


def write_fingerprints(path):
    digests = {name: compiled_pickle.fingerprint(value) for name, value in known_values().items()}
    path.write_text(json.dumps(digests, indent=2) + "\n")


def main():
    model = torch.nn.Sequential(torch.compile(code.Gain(), backend="eager", fullgraph=True))
    writers = {
        "protocol-2.pkl": pickled(compiled_values, 2),
        "protocol-5.pkl": pickled(compiled_values, 5),
        "dumps.pkl": lambda path: path.write_bytes(compiled_pickle.dumps(compiled_values())),
        "model.pt": lambda path: torch.save(model, path),
        "state.pt": lambda path: torch.save(compiled_pickle.state_dict(model), path),
        "known.manifest": lambda path: compiled_pickle.fingerprint(known_values(), manifest=path),
        "fingerprints.json": write_fingerprints,
    }
    if TORCH >= (2, 1):
        writers["in-place.pkl"] = pickled(compiled_in_place)
    if TORCH == (2, 13):
        writers["kernels.pkl"] = pickled(with_kernels)
        writers["export.pkl"] = pickled(exported)
        writers[f"exported-module.{sys.implementation.cache_tag}.pkl"] = pickled(exported_module)
        writers["carriers.pkl"] = pickled(carriers)
        writers["shapes-spec.pkl"] = pickled(with_shapes_spec)
    folder = Path(__file__).with_name("format-1") / "torch-{}.{}".format(*TORCH)
    folder.mkdir(parents=True, exist_ok=True)
    for name, write in writers.items():
        if not (folder / name).exists():
            write(folder / name)


if __name__ == "__main__":
    main()
