"""A call that is not covered is answered, with one warning that says why it is slow."""

import functools
import json
import logging
import pickle
import re
import warnings

import pytest
import torch
from compiled_pickle import keep_kernels, load_kernels, save_kernels
from compiled_pickle._kernels import archive
from compiled_pickle._replay import payload
from replay_scenarios import AddOne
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


def test_a_failed_type_guard_names_both_types(tmp_path):
    class Old:
        scale = 2

    class New(Old):
        pass

    function = lambda x, first, second: x * first.scale * second.scale
    compiled = torch.compile(function)
    compiled(torch.ones(4), Old(), Old())
    save_kernels(compiled, tmp_path / "kernels", skip_tracing=True)
    torch.compiler.reset()
    for given in ((New(), Old()), (Old(), New())):
        with torch._dynamo.config.patch(recompile_limit=0):
            model = load_kernels(function, tmp_path / "kernels")
            (warning,) = said(functools.partial(model, torch.ones(4), *given))
        assert re.search(r"type\(\w+\) is .*New, and was .*Old$", warning)
        torch.compiler.reset()


def test_the_warning_names_the_model_and_not_only_its_decorator(tmp_path):
    def decorate(forward):
        return lambda *args: forward(*args)

    class Decorated(nn.Module):
        forward = decorate(lambda self, x: x + 1)

    compiled = torch.compile(Decorated())
    compiled(torch.ones(4))
    save_kernels(compiled, tmp_path / "kernels", skip_tracing=True)
    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=0):
        (warning,) = said(lambda: load_kernels(Decorated(), tmp_path / "kernels")(torch.ones(5)))
    assert re.search(r"tracing \S+Decorated \(in ", warning)


def test_a_guard_that_holds_only_once_dynamo_is_imported_warns(run_program, tmp_path):
    run_program("replay/copying.py", "save", tmp_path / "kernels")
    done = run_program("replay/copying.py", "load", tmp_path / "kernels")
    assert done.stderr.count("in spite of skip_tracing") == 1 and "dispatch_table" in done.stderr


def test_the_manual_s_ways_to_confirm_that_a_call_is_served(path, caplog):
    model = load_kernels(add_one, path)
    with warnings.catch_warnings(), caplog.at_level(logging.DEBUG, "compiled_pickle.skip_tracing"):
        warnings.filterwarnings("error", "compiled_pickle: .* in spite of skip_tracing")
        model(torch.ones(4))
        assert "serving add_one from a stored frame" in caplog.text
        with pytest.raises(UserWarning, match="has the shape"):
            model(torch.ones(5))


def test_frames_of_the_first_version_are_traced_again(path, monkeypatch):
    def as_first_version(stored):
        if not payload.is_frames(stored):
            return stored
        frames, _ = payload.unpack(stored)
        with monkeypatch.context() as patch:
            patch.setattr(payload, "_ENVELOPE", payload._ENVELOPE._replace(version=1))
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
    model = torch.compile(AddOne())
    model(torch.ones(8))
    save_kernels(model, tmp_path / "own forward", skip_tracing=True)
    bare = {"CXX": "/nonexistent", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    done = run_program("replay/without_compiler.py", tmp_path, torch.get_num_threads(), **bare)
    report = json.loads(done.stdout)
    assert all(len(each) == 1 and "run eagerly" in each[0] for each in report.values()), report
    assert "has the shape (5,)" in report["shapes with frames"][0]
    assert "no frame is stored" in report["a new hook"][0]
    assert "Error in codegen" not in done.stderr
    assert "threads" in report["threads"][0]
