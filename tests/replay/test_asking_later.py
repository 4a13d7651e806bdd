"""Frames can be saved after the model has run, though nothing was translated or kept alive."""

import collections
import gc
import types
import weakref

import pytest
import torch
from compiled_pickle import load_kernels, save_kernels
from torch import nn

pytestmark = [
    *(pytest.mark.inductor, pytest.mark.since((2, 13))),
    pytest.mark.filterwarnings("ignore:compiled_pickle"),
]

SETTING, SHARED = 1, types.SimpleNamespace()
Pair = collections.namedtuple("Pair", ["first", "second"])


class Slotted:
    __slots__ = ("unset", "value")

    def __init__(self, value):
        self.value = value


class Reporting(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Dropout()
        self.register_buffer("one", torch.ones(4))

    def forward(self, x):
        return x + 1, self.inner.training, torch.compiler.is_compiling()


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def served(tmp_path):
    """Saves what is compiled, and loads it for a model that can then only be served or be eager."""

    def save_and_load(compiled, model):
        save_kernels(compiled, tmp_path / "kernels", skip_tracing=True)
        torch.compiler.reset()
        return torch._dynamo.config.patch(recompile_limit=0)(
            load_kernels(model, tmp_path / "kernels").__call__
        )

    return save_and_load


def test_a_compilation_keeps_no_argument_alive():
    model, x = Reporting(), torch.ones(4)
    torch.compile(model)(x)
    torch.utils.swap_tensors(model.one, torch.zeros(4))
    references = weakref.ref(model), weakref.ref(x)
    del model, x
    gc.collect()
    assert [each() for each in references] == [None, None]


def test_each_mode_that_it_ran_in_is_served(served):
    compiled, model = torch.compile(Reporting()), Reporting()
    compiled(torch.ones(4))
    with torch.inference_mode(), torch.autocast("cpu"):
        compiled.eval()(torch.ones(4))
    call = served(compiled, model)
    assert call(torch.ones(4))[1:] == (True, True)
    model.eval()
    with torch.inference_mode(), torch.autocast("cpu"):
        assert call(torch.ones(4))[1:] == (False, True)


def test_arguments_that_are_gone_and_that_it_changed_are_served(served):
    def function(given, seen, act):
        seen.append(len(seen))
        return (
            act(given.pair.first.value + 1),
            given.pair.second["n"],
            torch.compiler.is_compiling(),
        )

    def arguments(extra=1):
        pair = Pair(Slotted(torch.ones(4)), collections.OrderedDict(n=3))
        return types.SimpleNamespace(pair=pair), [], lambda x: (x, extra)

    compiled = torch.compile(function)
    compiled(*arguments())
    gc.collect()
    assert served(compiled, function)(*arguments())[1:] == (3, True)


def test_a_global_that_changed_before_the_save_is_not_stale(served, monkeypatch):
    function = lambda x: (x + 1, SETTING)
    compiled = torch.compile(function)
    compiled(torch.ones(4))
    monkeypatch.setitem(globals(), "SETTING", 2)
    call = served(compiled, function)
    assert call(torch.ones(4))[1] == 2
    monkeypatch.undo()
    assert call(torch.ones(4))[1] == 1


def test_an_argument_that_is_also_a_global_stays_one_object(served):
    function = lambda x, given: (x + 1, given.held is MODEL, torch.compiler.is_compiling())
    compiled = torch.compile(function)
    compiled(torch.ones(4), types.SimpleNamespace(held=MODEL))
    MODEL.train(not MODEL.training)
    assert served(compiled, function)(torch.ones(4), types.SimpleNamespace(held=MODEL))[1:] == (
        True,
        True,
    )


MODEL = Reporting()


def test_a_write_to_a_shared_variable_is_seen(served):
    count = 0

    def bump():
        nonlocal count
        count += 1

    def function(x):
        SHARED.bump()
        return x + 1, count

    SHARED.bump = bump
    compiled = torch.compile(function)
    assert compiled(torch.ones(4))[1] == 1
    call = served(compiled, function)
    for count in range(2):
        before = count
        assert call(torch.ones(4))[1] == before + 1


def test_saving_runs_nothing_and_leaves_torch_as_it_was(tmp_path):
    calls = []

    def function(x):
        calls.append(1)
        return x + 1

    compiled = torch.compile(function)
    with torch.inference_mode():
        compiled(torch.ones(4))
    state = torch.get_rng_state()
    with torch.enable_grad():
        save_kernels(compiled, tmp_path / "kernels", skip_tracing=True)
        assert torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
    assert calls == [1] and torch.equal(state, torch.get_rng_state())


@pytest.mark.exhaustive
def test_the_backward_pass_is_stored_where_no_cache_holds_it(served):
    function = lambda x: (x.sin(), torch.compiler.is_compiling())
    compiled, x = torch.compile(function), torch.ones(4, requires_grad=True)
    with torch.enable_grad(), torch._functorch.config.patch(enable_autograd_cache=False):
        compiled(x)[0].sum().backward()
        y, is_compiled = served(compiled, function)(x)
        assert is_compiled and torch.allclose(torch.autograd.grad(y.sum(), x)[0], x.cos())
