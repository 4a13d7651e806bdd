"""Harmless files that ask more of `weights_only=True` than a saved model does."""

import contextlib
import io
import itertools
import pickle
import warnings
from collections import Counter, OrderedDict

import pytest
import shapes
import torch
from compiled_pickle import _core, configure, is_compiled, keep_kernels
from compiled_pickle._kernels import carriers, keeping
from shapes import Stored, X
from torch import nn

pytestmark = pytest.mark.since((2, 6))

CALLS = []
rebuild = torch._tensor._rebuild_from_type_v2


class Watched(nn.Module):
    def forward(self, x):
        CALLS.append(None)
        return x + 1


class WarmingUp(nn.Sequential):
    def __setstate__(self, state):
        super().__setstate__(state)
        self.first_output = self(X)


class Built(Stored):
    """Pickles as a call, and then a state."""

    def __init__(self, state, function, *arguments):
        self.reduced = function, arguments, state


@pytest.fixture(autouse=True)
def own_classes():
    CALLS.clear()
    with torch.serialization.safe_globals([Watched, WarmingUp, nn.Identity]):
        yield


def saved(value):
    torch.save(value, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def load(value):
    return torch.load(saved(value), weights_only=True)


def record(kind="compile"):
    return Stored(_core._safe_record, 1, kind, {"backend": "eager"} if kind == "compile" else {})


def made_by_our_loaders():
    for kind in ("compile", "disable", "eager"):
        yield record(kind)
        yield Stored(keeping.load_kernels, record(kind), b"")
        yield Stored(_core._forward, record(kind), Watched())
        yield Stored(_core._module, record(kind))
        yield Built((Watched(), {"forward": Watched()}), _core._module, record(kind))
        if kind != "eager":  # which gives back the file's own module, as torch would
            yield Stored(_core._module, record(kind), Watched())
            yield Built(vars(Watched()), _core._in_place, record(kind), Watched)
    yield Stored(carriers.load_carrier, [record()], [[]])


def test_no_callable_on_torchs_list_can_make_ours_compile_or_run(monkeypatch):
    """Each of torch's callables gets each of our objects in each place of its arguments."""
    unpickler = torch._weights_only_unpickler
    functions = [
        value
        for name, value in unpickler._get_allowed_globals().items()
        if callable(value) and not name.endswith("Tensor")  # the legacy types only take data
    ]
    functions += [torch.Tensor, *(_core._module, _core._forward, _core._in_place)]
    others = [torch.Tensor, torch.Tensor, (X,), {}]
    compiled = torch._dynamo.utils.counters["frames"]
    tried = 0
    for function, ours in itertools.product(functions, made_by_our_loaders()):
        for count, place in ((1, 0), (2, 0), (2, 1), (4, 0), (4, 1), (4, 2), (4, 3)):
            arguments = [*others[:place], ours, *others[place + 1 : count]]
            file = saved(Stored(function, *arguments))
            with warnings.catch_warnings(), contextlib.suppress(Exception):
                warnings.simplefilter("ignore")
                torch.load(file, weights_only=True)
            assert not CALLS and not compiled, (function, ours.reduced, place)
            tried += 1
    assert rebuild in functions and tried > 2000


@pytest.mark.parametrize("on_load", [None, "eager"])
def test_a_call_that_the_file_asks_for_is_not_made(on_load):
    forward = Stored(_core._forward, record(), Watched())
    with configure(on_load=on_load), pytest.warns(RuntimeWarning, match="call was not made"):
        assert load(Stored(rebuild, forward, torch.Tensor, (X,), {})).is_meta
    assert not CALLS


class Printed(nn.Module):
    def forward(self):
        CALLS.append(None)
        return ""


@pytest.mark.parametrize("holder", [lambda value: value, lambda value: Counter(a=value)])
@pytest.mark.parametrize("place", ["version", "storage keys"])
def test_nothing_runs_while_torch_prints_the_other_pickles_of_a_legacy_file(place, holder):
    printed = torch.compile(nn.Identity(), backend="eager")
    vars(printed)["_get_name"] = torch.compile(Printed(), backend="eager")
    pickles = [torch.serialization.MAGIC_NUMBER, torch.serialization.PROTOCOL_VERSION, {}, 0, []]
    if place == "version":
        pickles[1] = holder(printed)
    else:
        pickles[4] = [printed]
    file = io.BytesIO(b"".join(pickle.dumps(each, 2) for each in pickles))
    with (
        torch.serialization.safe_globals([Printed]),
        warnings.catch_warnings(),
        pytest.raises((TypeError, AssertionError, pickle.UnpicklingError)),  # the last in 2.16
    ):
        warnings.simplefilter("ignore")
        torch.load(file, weights_only=True)
    assert not CALLS and not torch._dynamo.utils.counters["frames"]


def test_the_users_own_setstate_gets_an_eager_result():
    twin = load(WarmingUp(torch.compile(Watched(), backend="eager")))
    assert torch.equal(twin.first_output, X + 1) and not torch._dynamo.utils.counters["frames"]
    assert type(twin[0]) is torch._dynamo.eval_frame.OptimizedModule
    assert torch.equal(twin(X), X + 1) and torch._dynamo.utils.counters["frames"]


def test_loading_eagerly_leaves_a_plain_method():
    module = Watched()
    module.forward = torch.compile(module.forward, backend="eager")
    with configure(on_load="eager"):
        twin = load(module)
    assert twin.forward.__func__ is Watched.forward and not is_compiled(twin)


class ChangedLater:
    """Pickles a wrapper with a table of children, and then changes that table."""

    def __reduce__(self):
        children = OrderedDict()
        wrapper = Built((Watched(), {"_modules": children}), _core._module, record())
        return OrderedDict, (), None, None, iter([("wrapper", wrapper), ("table", children)])


def test_a_file_cannot_replace_the_original():
    swapped = {"_modules": {"_orig_mod": torch.Tensor}}
    assert type(load(Built((Watched(), swapped), _core._module, record()))._orig_mod) is Watched
    loaded = load(ChangedLater())
    loaded["table"]["_orig_mod"] = torch.Tensor
    assert type(loaded["wrapper"]._orig_mod) is Watched
    assert type(load(Stored(_core._module, record()))._orig_mod) is nn.Module


def wrapping_itself():
    wrapper = Built(None, _core._module, record())
    wrapper.reduced = *wrapper.reduced[:2], (wrapper, {})
    return wrapper


def through_torchs_setstate():
    """`rebuild` calls `__setstate__` on whatever `as_subclass` returns."""
    passing = Watched()
    passing.as_subclass = nn.Identity()
    wrapper = Stored(_core._module, record(), passing)
    state = {"_modules": {"_orig_mod": torch.Tensor}, "dynamo_ctx": nn.Identity()}
    return Stored(rebuild, nn.Identity(), wrapper, (wrapper,), state)


@pytest.mark.parametrize(
    "value",
    [
        *(Stored(_core._module, record(kind), torch.Tensor) for kind in ("compile", "eager")),
        Built((torch.Tensor, {}), _core._module, record()),
        Built((Watched(), {"_orig_mod": torch.Tensor}), _core._module, record()),
        Built((Watched(), {"_modules": torch.Tensor}), _core._module, record()),
        Built({**vars(Watched()), "_call_impl": torch.Tensor}, _core._in_place, record(), Watched),
        Stored(_core._forward, record(), torch.Tensor),
        Stored(keeping.load_kernels, torch.Tensor),
        wrapping_itself(),
        through_torchs_setstate(),
    ],
)
def test_anything_but_a_module_is_refused(value):
    with pytest.raises(pickle.UnpicklingError, match="malformed"):
        load(value)


@pytest.mark.since((2, 13))
def test_torchs_scanner_reports_kernels_and_nothing_else_of_ours():
    scan = torch.serialization.get_unsafe_globals_in_checkpoint
    model = torch.compile(Watched(), backend="eager")
    assert scan(saved(model)) == []
    keep_kernels(model)
    assert scan(saved(model)) == ["compiled_pickle._kernels.keeping.load_kernels"]
    with torch.serialization.safe_globals([keeping.load_kernels]):
        assert b"load_kernels" not in pickle.dumps(load(model))
    assert shapes.observe(load(model))[0] == (X + 1).tolist()
