"""Files from every released format, written on several torches, open on this one."""

import json
import pickle
import sys
from pathlib import Path

import compiled_pickle
import pytest
import shapes
import torch
from compiled_pickle import compile_args, configure, explain, fingerprint, load_state_dict
from compiled_pickle._cli.contents import contents
from compiled_pickle._kernels import serving
from stored_pickles import generate, pin_code, stored_code
from stored_pickles.generate import X

FOLDERS = sorted(Path(generate.__file__).parent.glob("format-*/*"))
OUTPUTS = {
    "function": [1, 2],
    "decorated": [6, 12],
    "module": [2, 8],
    "hooked": [3, 9],
    "forward": [2, 8],
    "method": [3, 6],
    "disabled": [1, 2],
    "in place": [2, 8],
    "own reduce": [2, 8],
}


def stored(*patterns):
    paths = [path for folder in FOLDERS for name in patterns for path in sorted(folder.glob(name))]
    assert paths
    return pytest.mark.parametrize(
        "path", paths, ids=lambda path: f"{path.parent.name}/{path.name}"
    )


def check_compiled(values):
    for name, value in values.items():
        torch._dynamo.reset()
        stored_code.RUNS.clear()
        assert value(X).tolist() == OUTPUTS[name], name
        assert len(stored_code.RUNS) == (name != "disabled"), name
        if name not in ("disabled", "decorated"):
            assert compile_args(value) == {"backend": stored_code.backend, "fullgraph": True}


@stored("protocol-*.pkl", "dumps.pkl")
def test_pickles(path):
    values = pickle.loads(path.read_bytes())
    assert len(values) == 7
    check_compiled(values)


@stored("in-place.pkl")
def test_modules_compiled_in_place(path):
    if shapes.TORCH >= (2, 1):
        check_compiled(pickle.loads(path.read_bytes()))
        return
    with pytest.raises(RuntimeError, match=r"cannot restore Module.compile\(\).*on_load='eager'"):
        pickle.loads(path.read_bytes())
    with configure(on_load="eager"):
        assert pickle.loads(path.read_bytes())["in place"](X).tolist() == [2, 8]


@stored("model.pt")
def test_checkpoints(path):
    restored = torch.nn.Sequential(stored_code.Gain())
    restored[0].weight.data.zero_()
    load_state_dict(
        restored, torch.load(path.with_name("state.pt"), weights_only=True), compile=True
    )
    for model in (torch.load(path, weights_only=False), restored):
        assert compile_args(model[0]) == {"backend": "eager", "fullgraph": True}
        assert model(X).tolist() == [2, 8]


@stored("fingerprints.json")
def test_fingerprints_and_manifests(path):
    values = generate.known_values()
    assert {name: fingerprint(v) for name, v in values.items()} == json.loads(path.read_text())
    values["tensor"][0] = 1
    assert explain(path.with_name("known.manifest"), values) == ["dict['tensor']: values differ"]


def test_a_pickle_names_a_public_function_by_its_public_name():
    for name in set(compiled_pickle.__all__) - {"FingerprintError"}:
        pickled = pickle.dumps(getattr(compiled_pickle, name), protocol=0)
        assert pickled.startswith(f"ccompiled_pickle\n{name}\n".encode())


@stored("kernels.pkl")
def test_kernels_for_another_host_are_read_and_carried_on(path, monkeypatch):
    monkeypatch.setattr(serving, "_said", set())  # each reason is given once in a process
    with (
        pytest.warns(UserWarning, match="built for|too old|lacks"),
        configure(on_load={"backend": "eager"}),
    ):
        function = pickle.loads(path.read_bytes())
    assert function(X).tolist() == [1, 2]
    assert b"CPKERNEL" in pickle.dumps(function)
    (found,) = contents(path)["kernels"]
    assert found["kernels"] == [{"name": "kernel", "bytes": 7}] and not found["fits"]


@pytest.mark.since((2, 13))
@stored("export.pkl")
def test_exported_programs(path):
    assert pickle.loads(path.read_bytes()).module()(X).tolist() == [2, 8]


@pytest.mark.since((2, 13))
@stored("exported-module.*.pkl")
def test_exported_modules(path):
    if sys.implementation.cache_tag not in path.name:
        with pytest.raises(pickle.UnpicklingError, match="pickle the ExportedProgram"):
            pickle.loads(path.read_bytes())
        return
    module = pickle.loads(path.read_bytes())
    assert (module(X).tolist(), module(-X).tolist()) == ([2, 8], [2, 4])
    with pytest.raises(AssertionError, match="Guard failed"):
        module(torch.ones(3))
    with pytest.raises(NotImplementedError, match="between train and eval"):
        module.eval()


@stored("carriers.pkl")
def test_kept_functions_that_a_pickle_only_names(path):
    values = pickle.loads(path.read_bytes())
    assert [value(X).tolist() for value in values.values()] == [[2, 8], [6, 12]]
    assert all(b"load_carrier" in pickle.dumps(value) for value in values.values())


@pytest.mark.since((2, 13))
@stored("shapes-spec.pkl")
def test_a_shapes_spec(path):
    function = pickle.loads(path.read_bytes())
    stored_code.RUNS.clear()
    assert [function(torch.ones(size)).sum() for size in (2, 4, 6)] == [1, 2, 3]
    assert len(stored_code.RUNS) == 1


def test_fingerprints_of_code():
    found = pin_code.fingerprints()
    assert any(len(known) >= 8 and known.items() <= found.items() for known in pin_code.pinned())
