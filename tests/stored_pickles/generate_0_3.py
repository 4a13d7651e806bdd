"""Writes what release 0.3 stores beyond the files of `generate.py`. Run it with that release.

python tests/stored_pickles/generate_0_3.py
"""

import pickle
import sys
from pathlib import Path

import cloudpickle
import compiled_pickle
import dill
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
from stored_pickles import stored_code as code

FOLDER = Path(__file__).with_name("release-0.3")
BY_VALUE = """
import torch
from compiled_pickle import depends_on, unwrap

@depends_on(env="FACTOR")
def triple(x):
    return x * 3

def eager(function):
    return unwrap(function)
"""


def plain_model():
    return torch.nn.Sequential(code.Gain(), code.Gain(), code.Gain())


def compiled_in_three_ways(backend):
    model = plain_model()
    model[0] = torch.compile(model[0], backend=backend)
    model[1].compile(backend=backend, dynamic=True)
    model[2].forward = torch.compile(model[2].forward, backend=backend, fullgraph=True)
    return model


def by_value():
    """Its code has no file, whose name would be stored."""
    exec(compile(BY_VALUE, "<stored>", "exec"), names := {"__name__": "__main__"})
    return torch.compile(names["triple"], backend=code.backend), names["eager"]


def main():
    assert compiled_pickle.__version__ == "0.3.0"
    FOLDER.mkdir()
    public = {name: getattr(compiled_pickle, name) for name in compiled_pickle.__all__}
    error = compiled_pickle.FingerprintError("a reason")
    (FOLDER / "public-names.pkl").write_bytes(pickle.dumps((public, error)))
    python = sys.implementation.cache_tag
    (FOLDER / f"cloudpickle.{python}.pkl").write_bytes(cloudpickle.dumps(by_value()))
    (FOLDER / f"dill.{python}.pkl").write_bytes(dill.dumps(by_value(), recurse=True))
    torch.save(compiled_pickle.state_dict(compiled_in_three_ways("eager")), FOLDER / "state.pt")
    torch.save(compiled_pickle.in_place(compiled_in_three_ways("eager")), FOLDER / "in-place.pt")
    compiled_pickle.save_kernels(compiled_in_three_ways(code.backend), FOLDER / "model.kernels")


if __name__ == "__main__":
    main()
