"""Ten thousand calls, succeeding or failing, leave reference counts and memory as they were."""

import contextlib
import copy
import gc
import pickle
import sys
import weakref

import numpy as np
import pairs
import pytest
import shapes
import torch
from compiled_pickle import _core, fingerprint, unwrap
from compiled_pickle._fingerprint.walks import Walk
from reduce.test_errors import stored_function

ROUNDS = 10_000
WATCHED = pairs.Plain(text="watched")


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.note = WATCHED

    def forward(self, x):
        return x


def compiled_values():
    def compile(value):
        return torch.compile(value, backend="eager", dynamic=True)

    hooked, own, in_place = compile(Small()), Small(), Small()
    hooked.register_forward_hook(shapes.add_hook)
    own.forward = compile(own.forward)
    if shapes.TORCH >= (2, 1):
        in_place.compile(backend="eager")
    return [hooked, own, in_place, compile(shapes.scale), shapes.decorated]


def every_kind():
    function = pairs.define(
        "def f(a=1):\n import absent.none\n return k, m.k", k=WATCHED, m=pairs.module(k=1)
    )
    arrays = [np.ones(3)[::2], np.array([None]), torch.ones(2), bytearray(2), "a" * 2000]
    return [
        function,
        arrays,
        {WATCHED, (1,), 2},
        pairs.Slotted(2**80),
        compiled_values()[:2],
        "".join,
    ]


def failing(function, *arguments):
    def call():
        with contextlib.suppress(pickle.PickleError):
            function(*arguments)
            pytest.fail("it did not fail")

    return call


def round_trip():
    values = compiled_values()
    return lambda: pickle.loads(pickle.dumps(values))


def deep_copy():
    values = [*compiled_values()[:1], shapes.plus_one(compiled_values()[1].forward)]
    return lambda: copy.deepcopy(values)


def fingerprints():
    value = every_kind()
    return lambda: fingerprint(value)


ACTIONS = {
    "round trip": round_trip,
    "deep copy": deep_copy,
    "fingerprint": fingerprints,
    "description": lambda: lambda: _core.describe([WATCHED, {"a": {1, (2,)}}], True, Walk()),
    "keys": lambda: lambda: _core.plain_key("a._orig_mod.b", {"a._orig_mod"}),
    "no fingerprint": lambda: failing(fingerprint, [WATCHED, {"k": (x for x in "a")}]),
    "malformed record": lambda: failing(pickle.loads, stored_function(1, "compile", {"mode": 1})),
    "unknown argument": lambda: failing(pickle.loads, stored_function(1, "compile", {"other": 1})),
    "unsafe record": lambda: failing(_core._safe_record, 1, "compile", {"options": {"k": WATCHED}}),
    "unpicklable backend": lambda: failing(
        pickle.dumps, _core.Record("compile", {"backend": lambda: 0})
    ),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_nothing_leaks(name):
    import tracemalloc

    action = ACTIONS[name]()
    watched = WATCHED, Small, shapes.scale, shapes.decorated, _core, _core.Record, torch.float32

    def after(rounds):
        for _ in range(rounds):
            action()
        while gc.collect():  # a finalizer can leave more garbage
            pass
        return (
            [sys.getrefcount(each) for each in watched],
            sys.getallocatedblocks(),
            sys.getrefcount(None),
        )

    before, later = after(200), after(ROUNDS)
    if later[2] < before[2] - ROUNDS / 10:  # what earlier tests left has been freed meanwhile
        before, later = later, after(ROUNDS)
    assert later[0] == before[0]
    assert later[1] - before[1] < ROUNDS / 10 and abs(later[2] - before[2]) < ROUNDS / 10
    # Blocks over 512 bytes are not among those counted above.
    tracemalloc.start()

    def growth():
        start = tracemalloc.get_traced_memory()[0]
        after(1000)
        return tracemalloc.get_traced_memory()[0] - start

    try:
        after(20)
        # A large table that is rebuilt counts as new memory once. A leak grows every time.
        assert any(growth() < 1000 * 256 for _ in range(3))
    finally:
        tracemalloc.stop()


def test_recording_arguments_keeps_no_model_alive():
    module = shapes.Net()
    wrapper = torch.compile(module, backend="eager", dynamic=True)
    twin = pickle.loads(pickle.dumps(wrapper))
    fingerprint(wrapper), unwrap(twin)
    references = [weakref.ref(each) for each in (module, wrapper, twin, twin._orig_mod)]
    del module, wrapper, twin
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


@pytest.mark.since((2, 9))
def test_a_model_that_has_run_is_not_kept_alive_either():
    twin = pickle.loads(pickle.dumps(shapes.build("module")))
    twin(shapes.X)
    reference = weakref.ref(twin.linear.weight)
    del twin
    gc.collect()
    assert reference() is None
