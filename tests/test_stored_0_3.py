"""What release 0.3 stored opens in this one."""

import pickle
import sys

import compiled_pickle
import pytest
import torch
from compiled_pickle import compile_args, load_kernels, load_state_dict
from stored_pickles import stored_code
from stored_pickles.generate_0_3 import FOLDER, plain_model

X = torch.tensor([2.0, 4.0])


def check(model, backend="eager"):
    others = [{}, {"dynamic": True}, {"fullgraph": True}]
    assert list(map(compile_args, model)) == [{"backend": backend, **each} for each in others]
    assert model(X).tolist() == [2, 32]


def test_public_functions_and_errors():
    public, error = pickle.loads((FOLDER / "public-names.pkl").read_bytes())
    assert public == {name: getattr(compiled_pickle, name) for name in public}
    assert type(error) is compiled_pickle.FingerprintError and str(error) == "a reason"


def test_functions_that_were_stored_by_value():
    """They hold bytecode, and so open only on the Python that wrote them."""
    for path in FOLDER.glob(f"*.{sys.implementation.cache_tag}.pkl"):
        function, eager = pickle.loads(path.read_bytes())
        stored_code.RUNS.clear()
        assert function(X).tolist() == eager(function)(X).tolist() == [6, 12]
        assert len(stored_code.RUNS) == 1
        declared = compiled_pickle.depends_on(env="FACTOR")(lambda: None)
        assert vars(declared).items() <= vars(eager(function)).items()


@pytest.mark.since((2, 1))
def test_a_state_dict_with_each_way_of_compiling():
    state = torch.load(FOLDER / "state.pt", weights_only=True)
    load_state_dict(model := plain_model(), state, compile=True)
    check(model)


@pytest.mark.since((2, 6))
@pytest.mark.parametrize("weights_only", [False, True])
def test_the_result_of_in_place(weights_only):
    with torch.serialization.safe_globals([torch.nn.Sequential, stored_code.Gain]):
        check(torch.load(FOLDER / "in-place.pt", weights_only=weights_only))


@pytest.mark.since((2, 1))
def test_a_file_of_kernels_with_each_way_of_compiling_and_a_pickled_backend():
    check(load_kernels(plain_model(), FOLDER / "model.kernels"), stored_code.backend)
