"""After any edit, a model with stored frames does what the edited model does eagerly."""

import builtins
import contextlib
import logging
import math
import os
import sys
import types
from pathlib import Path

import pytest
import replay_edits as edits
import torch
from compiled_pickle import load_kernels, save_kernels
from replay_edits import assigned, is_same, outcome, skewing
from torch import nn
from torch.nn import functional as F

pytestmark = [pytest.mark.inductor, pytest.mark.since((2, 13))]

FOLDER = Path(__file__).parents[1] / "programs" / "replay"
SOURCES = {name: (FOLDER / f"{name}.py").read_text() for name in ("acme_layers", "subject")}


@contextlib.contextmanager
def program(**edited):
    """Runs the program afresh, as a new process would, and yields its module and a model."""
    with contextlib.ExitStack() as stack:
        for name, source in (SOURCES | edited).items():
            module = types.ModuleType(name)
            stack.enter_context(assigned(sys.modules, name, module))
            place = "site-packages" if name == "acme_layers" else "project"
            exec(compile(source, f"/{place}/{name}.py", "exec"), vars(module))
        stack.enter_context(torch.no_grad())
        yield module, module.Model().eval()


def inputs():
    return torch.linspace(-1, 1, 16).view(4, 4).clone(), torch.linspace(2, 3, 16).view(4, 4).clone()


def run(model, make=inputs, **named):
    given = make()
    return outcome(lambda: (model(*given, **named), given))


def is_replayed(result):
    return not isinstance(result, str) and result[0].is_compiled


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("replay") / "kernels"
    with program() as (_, model):
        compiled = torch.compile(model)
        compiled(*inputs())
        save_kernels(compiled, path, skip_tracing=True)
    return path


@pytest.fixture
def loaded(path, eager_on_a_miss):
    """The program, its model, and that model served by the file, which has run once."""
    with program() as (module, model):
        served = load_kernels(model, path)
        assert is_replayed(run(served))
        yield module, model, served


def test_other_weights_comments_and_unused_code_do_not_stop_it(path, eager_on_a_miss):
    source = "# moved\n\n" + SOURCES["subject"] + "\nModel.unused = lambda self: 1\n"
    with program(subject=source) as (_, model):
        found = run(load_kernels(model, path))
        assert is_replayed(found) and is_same(found, run(model))


def test_a_package_that_is_installed_since_is_noticed(path, eager_on_a_miss, tmp_path, monkeypatch):
    (tmp_path / "replay_plugin.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with program() as (_, model):
        assert is_same(run(load_kernels(model, path)), run(model))


@pytest.mark.parametrize("name", SOURCES)
def test_every_number_and_operator_of_the_source_is_edited(name, path, eager_on_a_miss):
    stale, misses = [], 0
    for what, source in edits.source_edits(SOURCES[name]):
        with program(**{name: source}) as (_, model):
            found = run(load_kernels(model, path))
            misses += not is_replayed(found)
            if not is_same(found, run(model)):
                stale.append(what)
    assert not stale and misses > 10


def test_every_function_module_and_setting_is_changed_between_calls(loaded):
    _, model, served = loaded
    stale, original, effective = [], run(model), 0
    for what, edit in [*edits.patches(lambda: run(model)), *edits.model_edits(model)]:
        with edit:
            found, expected = run(served), run(model)
        effective += not is_same(expected, original)
        if not is_same(found, expected):
            stale.append(what)
        assert is_replayed(run(served)), what
    assert not stale and effective > 40


def _halve(x, *args, **kwargs):
    return x / 2


def _other_code(module):
    return (lambda x, times=1.5, *, plus=0.5: x).__code__


CHANGES = {
    "a global": lambda s, m: assigned(s, "SCALE", 2.0),
    "a global's type": lambda s, m: assigned(s, "SCALE", torch.tensor(3.0)),
    "a global's member": lambda s, m: assigned(s.TABLE, "a", 4.0),
    "a global that hides a built-in": lambda s, m: assigned(s, "abs", lambda x: 9),
    "a built-in": lambda s, m: assigned(builtins, "abs", lambda x: 9),
    "a function's code": lambda s, m: setattr(s.helper, "__code__", _other_code(s)),
    "a default": lambda s, m: setattr(s.helper, "__defaults__", (3.0,)),
    "a keyword's default": lambda s, m: assigned(s.helper.__kwdefaults__, "plus", 3.0),
    "the model's default": lambda s, m: setattr(s.Model.forward, "__defaults__", (False, 0.5)),
    "a closure": lambda s, m: setattr(s.add_some.__closure__[0], "cell_contents", 2.0),
    "a closure's list": lambda s, m: s.add_some.__closure__[1].cell_contents.reverse(),
    "a class attribute": lambda s, m: assigned(s.Block, "rate", 2.0),
    "a list in a base class": lambda s, m: s.acme_layers.Base.weights[1].insert(0, 5.0),
    "a new override": lambda s, m: assigned(s.Block, "finish", lambda self, x: x),
    "a new class attribute": lambda s, m: assigned(s.Model, "absent", 5),
    "a property over a child": lambda s, m: assigned(
        s.Model, "dropout", property(lambda _: _halve)
    ),
    "a method on the instance": lambda s, m: assigned(m.block, "finish", _halve),
    "a static method on the instance": lambda s, m: assigned(m.block, "fixed", _halve),
    "an attribute over a child": lambda s, m: assigned(m, "dropout", _halve),
    "a new attribute": lambda s, m: assigned(m, "absent", 5),
    "an attribute's attribute": lambda s, m: assigned(m.options, "bias", 4.0),
    "an attribute that was missed": lambda s, m: assigned(m, "unset", 5),
    "a buffer that was missed": lambda s, m: m.register_buffer("unset", torch.ones(4)),
    "a key that was missed": lambda s, m: assigned(s.TABLE, "missing", 5),
    "a new entry in a registry": lambda s, m: assigned(s.REGISTRY, s.Options, 5),
    "a new name in a library": lambda s, m: assigned(s.acme_layers, "NEW", 5),
    "a slot": lambda s, m: setattr(m.counter, "start", 9),
    "a list": lambda s, m: m.sizes.append(3),
    "an enum": lambda s, m: assigned(m, "mode", s.Mode.HARD),
    "a class": lambda s, m: setattr(m.block, "__class__", type("Block", (s.Block,), {"rate": 3})),
    "a virtual subclass": lambda s, m: s.Marked.register(s.Options),
    "a new child": lambda s, m: m.layers.append(nn.Tanh()),
    "the order of children": lambda s, m: m.layers._modules.update(
        {"0": m.layers._modules.pop("0")}
    ),
    "a buffer": lambda s, m: m.mask.add_(1),
    "a weight's dtype": lambda s, m: m.block.double(),
    "a missing bias": lambda s, m: setattr(m.block.linear, "bias", None),
    "a parametrization": lambda s, m: nn.utils.parametrize.register_parametrization(
        m.block.linear, "weight", nn.Tanh()
    ),
    "train mode": lambda s, m: m.train(),
    "a variable": lambda s, m: assigned(os.environ._data, b"REPLAY_TEST", b"1"),
    "math": lambda s, m: assigned(math, "sqrt", lambda x: x * 3),
    "a function of torch": lambda s, m: assigned(torch, "tanh", torch.sin),
    "a functional": lambda s, m: assigned(F, "gelu", _halve),
    "what a functional calls": lambda s, m: assigned(torch, "relu", torch.abs),
    "a method of tensors": lambda s, m: assigned(torch.Tensor, "sigmoid", _halve),
    "an operator of tensors": lambda s, m: assigned(torch.Tensor, "__truediv__", _halve),
    "a layer of torch": lambda s, m: assigned(nn.Linear, "forward", skewing(nn.Linear.forward)),
    "how modules are called": lambda s, m: assigned(
        nn.Module, "_call_impl", skewing(nn.Module._call_impl)
    ),
    "how one child is called": lambda s, m: assigned(s.Block, "_call_impl", lambda self, x: x),
    "grad mode": lambda s, m: torch.enable_grad(),
    "autocast": lambda s, m: torch.autocast("cpu"),
    "a function mode": lambda s, m: _Halving(),
    "a process group": lambda s, m: _process_group(),
}


def changed(name, module, model):
    made = CHANGES[name](module, model)
    return made if hasattr(made, "__enter__") else contextlib.nullcontext()


class _Halving(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return (_halve if function is torch.tanh else function)(*args, **kwargs or {})


@contextlib.contextmanager
def _process_group():
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_after_the_first_call_is_noticed(name, loaded):
    module, model, served = loaded
    original = run(model)
    with changed(name, module, model):
        found, expected = run(served), run(model)
    assert not is_same(expected, original)
    assert is_same(found, expected)


def _one_storage():
    both = torch.linspace(0, 1, 20)
    return both[:16].view(4, 4), both[4:].view(4, 4)


INPUTS = {
    "dtype": lambda: (inputs()[0], inputs()[1].double()),
    "shape": lambda: tuple(each[:2] for each in inputs()),
    "rank": lambda: (inputs()[0], inputs()[1][0]),
    "strides": lambda: (inputs()[0], inputs()[1].t()),
    "expanded": lambda: (inputs()[0][:1].expand(4, 4), inputs()[1]),
    "negated view": lambda: (torch._neg_view(inputs()[0]), inputs()[1]),
    "one tensor twice": lambda: (inputs()[0],) * 2,
    "overlapping views": _one_storage,
    "a number": lambda: (inputs()[0], 2),
    "too few": lambda: inputs()[:1],
    "another flag": lambda: (*inputs(), False),
    "another number": lambda: (*inputs(), True, 2.0),
}


@pytest.mark.parametrize("name", INPUTS)
def test_other_inputs_are_not_served(name, loaded):
    _, model, served = loaded
    found = run(served, INPUTS[name])
    assert not is_replayed(found) and is_same(found, run(model, INPUTS[name]))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("a global", "globals()['SCALE'] is 2.0, and was 1.25"),
        ("a function's code", "globals()['helper'].__code__ has changed"),
        ("a weight's dtype", "['bias'] has dtype torch.float64, and had torch.float32"),
        ("grad mode", "global state differs in grad_mode"),
    ],
)
def test_the_log_names_the_guard_that_failed(change, said, loaded, caplog):
    module, model, served = loaded
    with changed(change, module, model), caplog.at_level(logging.INFO, "compiled_pickle"):
        run(served)
    assert said in caplog.text
