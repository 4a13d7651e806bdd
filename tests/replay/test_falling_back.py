"""A call that is not covered is answered, with one warning that says why it is slow."""

import json
import pickle
import warnings

import pytest
import torch
from compiled_pickle import keep_kernels, load_kernels, save_kernels
from compiled_pickle._kernels import archive
from compiled_pickle._replay import payload
from torch import nn

pytestmark = [pytest.mark.inductor, pytest.mark.since((2, 13))]


def add_one(x):
    return x + 1


@pytest.fixture
def path(tmp_path):
    torch.compiler.reset()
    compiled = torch.compile(add_one)
    compiled(torch.ones(4))
    save_kernels(compiled, tmp_path / "kernels", skip_tracing=True)
    torch.compiler.reset()
    return tmp_path / "kernels"


def said(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return [str(each.message) for each in caught if "compiled_pickle" in str(each.message)]


def test_the_first_fall_back_to_tracing_names_the_guard(path, eager_on_a_miss):
    model = load_kernels(add_one, path)
    assert not said(lambda: model(torch.ones(4)))
    (warning,) = said(lambda: [model(torch.ones(4).double()), model(torch.ones(5))])
    assert "x has dtype torch.float64, and had torch.float32" in warning


def test_edited_code_warns_too(path):
    (warning,) = said(lambda: load_kernels(lambda y: y + 1, path)(torch.ones(4)))
    assert "no frame is stored for this code" in warning


def test_frames_of_the_first_version_are_traced_again(path, monkeypatch):
    def as_first_version(stored):
        if not payload.is_frames(stored):
            return stored
        frames, _ = payload.unpack(stored)
        with monkeypatch.context() as patch:
            patch.setattr(payload, "_VERSION", 1)
            return payload.pack(frames)

    with path.open("rb") as file:
        (build,) = archive.read(file)
    parts = [p._replace(payloads=tuple(map(as_first_version, p.payloads))) for p in build.parts]
    with path.open("wb") as file:
        archive.write(file, [build._replace(parts=parts)])
    model = load_kernels(add_one, path)
    (warning,) = said(lambda: model(torch.ones(4)))
    assert "an earlier release" in warning
    save_kernels(model, path, skip_tracing=True)
    torch.compiler.reset()
    assert not said(lambda: load_kernels(add_one, path)(torch.ones(4)))


def test_without_a_compiler_what_is_not_covered_runs_eagerly(run_program, tmp_path):
    torch.compiler.reset()
    model = torch.compile(nn.GELU())
    model(torch.ones(8))
    save_kernels(model, tmp_path / "kernels")
    save_kernels(model, tmp_path / "frames", skip_tracing=True)
    (tmp_path / "pickle").write_bytes(pickle.dumps(keep_kernels(model)))
    with torch._functorch.config.patch(enable_autograd_cache=False):  # which may hold the backward
        model(torch.ones(8, requires_grad=True))
    save_kernels(model, tmp_path / "forward only")
    bare = {"CXX": "/nonexistent", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    done = run_program("replay/without_compiler.py", tmp_path, torch.get_num_threads(), **bare)
    report = json.loads(done.stdout)
    assert all(len(each) == 1 and "run eagerly" in each[0] for each in report.values()), report
    assert "has the shape (5,)" in report["shapes with frames"][0]
    assert "threads" in report["threads"][0]
