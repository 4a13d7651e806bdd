"""What is stored of a frame, and what becomes of it when it is damaged, foreign or unwanted."""

import copy
import gc
import json
import logging
import pickle
import threading
from pathlib import Path

import pytest
import replay_scenarios
import torch
from compiled_pickle import _cli, configure, fingerprint, keep_kernels, load_kernels, save_kernels
from compiled_pickle._kernels import archive
from compiled_pickle._replay import payload
from replay_scenarios import RAN_EAGERLY, Block
from torch import nn

pytestmark = [pytest.mark.inductor, pytest.mark.since((2, 13))]

X = torch.linspace(-1, 1, 8).view(2, 4).clone()
#: Saved by torch 2.13 on CPython 3.11, for a CPU with a feature that none has.
STORED = Path(__file__).with_name("format-1.kernels")


class Decorated(Block):
    forward = torch.compile(Block.forward)


@pytest.fixture(autouse=True)
def without_gradients():
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def compiled():
    torch.compiler.reset()
    model = keep_kernels(torch.compile(Block()), skip_tracing=True)
    with torch.no_grad():
        model(X)
    return model


@pytest.fixture
def path(compiled, tmp_path):
    save_kernels(compiled, tmp_path / "kernels", skip_tracing=True)
    return tmp_path / "kernels"


def skips_tracing(model):
    """Dynamo gives up at once, so only a stored frame can run compiled."""
    RAN_EAGERLY.clear()
    with torch._dynamo.config.patch(recompile_limit=0):
        found = model(X)
    assert torch.allclose(found, model.linear(X).relu())
    torch.compiler.reset()
    return not RAN_EAGERLY


def described(path, capsys):
    assert _cli.main(["inspect", "--json", str(path)]) == 0
    return [each for each in json.loads(capsys.readouterr().out)["kernels"] if "frames" in each]


def with_frames_changed(path, change):
    def changed(part):
        payloads = (change(each) if payload.is_frames(each) else each for each in part.payloads)
        return part._replace(payloads=tuple(payloads))

    with path.open("rb") as file:
        builds = archive.read(file)
    with path.open("wb") as file:
        archive.write(file, [b._replace(parts=list(map(changed, b.parts))) for b in builds])


def test_it_is_opt_in(compiled, path):
    assert skips_tracing(load_kernels(Block(), path))
    save_kernels(compiled, path)
    assert not skips_tracing(load_kernels(Block(), path))


def test_a_model_that_is_compiled_already_is_served(path):
    assert skips_tracing(load_kernels(torch.compile(Block()), path))


def test_frames_stay_through_copies_and_later_saves(path, tmp_path):
    model = pickle.loads(pickle.dumps(copy.deepcopy(load_kernels(Block(), path))))
    assert skips_tracing(model)
    save_kernels(model, tmp_path / "again", skip_tracing=True)
    assert skips_tracing(load_kernels(Block(), tmp_path / "again"))
    assert not skips_tracing(pickle.loads(pickle.dumps(keep_kernels(model))))


def test_saving_again_adds_nothing(compiled, path, capsys):
    (before,) = described(path, capsys)
    save_kernels(compiled, path, skip_tracing=True)
    assert described(path, capsys) == [before] and "Block.forward" in before["frames"]


def test_other_arguments_are_not_served(compiled):
    stored = pickle.dumps(compiled)
    with configure(on_load={"dynamic": True}):
        assert not skips_tracing(pickle.loads(stored))


@pytest.mark.parametrize(
    "context",
    [
        lambda: configure(load_kernels=False),
        lambda: torch.compiler.set_stance("force_eager"),
        lambda: torch._dynamo.config.patch(disable=True),
        lambda: torch.device("cpu"),
    ],
)
def test_it_stands_aside(context, path):
    model = load_kernels(Block(), path)
    RAN_EAGERLY.clear()
    with context(), torch._dynamo.config.patch(recompile_limit=0):
        model(X)
    assert RAN_EAGERLY


def test_a_decorated_method_is_served_through_a_pickle():
    model = Decorated()
    model(X)
    stored = pickle.dumps(keep_kernels(model, skip_tracing=True))
    torch.compiler.reset()
    assert skips_tracing(pickle.loads(stored))


def test_running_changes_no_fingerprint_and_leaves_no_global(path):
    model = load_kernels(Block(), path)
    before, names = fingerprint(model), set(vars(replay_scenarios))
    model(X)
    assert fingerprint(model) == before
    del model
    gc.collect()
    assert set(vars(replay_scenarios)) <= names


def test_threads_can_make_the_first_call_at_once(path):
    model, found = load_kernels(Block(), path), []
    RAN_EAGERLY.clear()
    call = torch.no_grad()(lambda: found.append(model(X)))
    threads = [threading.Thread(target=call) for _ in range(8)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert len(found) == 8 and not RAN_EAGERLY
    assert all(torch.allclose(each, model.linear(X).relu()) for each in found)


@pytest.mark.filterwarnings("ignore:compiled_pickle")
@pytest.mark.parametrize("at", [9, 20, 30, 200, -5])
def test_damage_is_noticed(at, path, capsys):
    with_frames_changed(path, lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at:][1:])
    assert "damaged" in described(path, capsys)[0]["reason"]
    assert not skips_tracing(load_kernels(Block(), path))


@pytest.mark.filterwarnings("ignore:compiled_pickle")
def test_frames_of_another_host_are_left_aside_and_kept(tmp_path, capsys):
    (found,) = described(STORED, capsys)
    assert found["frames"] == ["Block.forward"] and not found["fits"]
    model = load_kernels(Block(), STORED)
    assert not skips_tracing(model)
    save_kernels(model, tmp_path / "again", skip_tracing=True)
    assert found in described(tmp_path / "again", capsys)


def test_the_names_in_a_stored_body_still_mean_something(monkeypatch):
    from compiled_pickle._replay.frames import LoadedFrame  # it needs a recent torch

    monkeypatch.setattr(payload, "_check_fit", id)
    with STORED.open("rb") as file:
        (part,) = archive.read(file)[0].parts
    (stored,), _ = payload.unpack(next(filter(payload.is_frames, part.payloads)))
    failed_step = LoadedFrame(stored, Block.forward.__code__).check(({}, Block(), X))
    assert isinstance(failed_step, int)


def with_a_custom_operator():
    @torch.library.custom_op("replay_tests::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    twice.register_fake(torch.empty_like)
    return torch.compile(lambda x: twice(x))


def with_a_constant_result():
    setting = torch.compiler.assume_constant_result(lambda: 0)
    return torch.compile(lambda x: x[setting()])


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (with_a_custom_operator, "custom operator"),
        (with_a_constant_result, "is constant"),
        (lambda: torch.compile(nn.Flatten(0), backend="eager"), "not Inductor"),
        (lambda: torch.enable_grad()(torch.compile(Block())), "backward pass has not run"),
    ],
)
@pytest.mark.filterwarnings("ignore:no kernels")
def test_a_frame_that_cannot_be_stored_says_why(make, said, tmp_path, capsys, caplog):
    model = make()
    model(X)
    with caplog.at_level(logging.WARNING):
        save_kernels(model, tmp_path / "kernels", skip_tracing=True)
    assert said in described(tmp_path / "kernels", capsys)[0]["traced"][-1] and said in caplog.text


def test_a_function_that_is_disabled_without_its_callees_is_still_not_traced():
    @torch.compiler.disable(recursive=False)
    def eager(x):
        return x + torch.compiler.is_compiling()

    assert torch.equal(torch.compile(lambda x: eager(x * 1), backend="eager")(X), X)
