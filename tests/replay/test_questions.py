"""What Dynamo works out by itself, without tracing it or guarding it, is not stale either."""

import abc
import contextlib
import copy
import datetime
import decimal
import enum
import fractions
import inspect
import sys
import typing

import pytest
import torch
from compiled_pickle import load_kernels, save_kernels
from replay_edits import assigned, is_same, outcome

pytestmark = [pytest.mark.inductor, pytest.mark.since((2, 13))]

ACCEPTS, FALLBACK, ORDERED, FLAGS, ZERO = True, "A", {1, 9}, frozenset([1]), 0j
THIS = sys.modules[__name__]


class Labelled:
    def __init__(self):
        self.label = 1

    def __repr__(self):
        return f"label {self.label}"

    def method(self):
        pass


@typing.runtime_checkable
class Sized(typing.Protocol):
    def size(self): ...


class Picky(type):
    def __instancecheck__(cls, value):
        return ACCEPTS


class Chosen(metaclass=Picky):
    pass


class Letter(enum.Enum):
    A, B = 1, 2

    @classmethod
    def _missing_(cls, value):
        return cls[FALLBACK]


class Plain(abc.ABC):  # noqa: B024
    pass


def helper(first, second=1):
    pass


LABELLED, BY_ADDRESS = Labelled(), {}


@contextlib.contextmanager
def half_precision():
    earlier = torch.get_autocast_dtype("cpu")
    torch.set_autocast_dtype("cpu", torch.float16)
    yield
    torch.set_autocast_dtype("cpu", earlier)


def changing(owner, name, value):
    return lambda: assigned(owner, name, value)


QUESTIONS = {
    "str": (lambda: str(LABELLED), changing(LABELLED, "label", 2)),
    "dir": (lambda: len(dir(Labelled)), changing(Labelled, "other", 1)),
    "a protocol": (lambda: isinstance(LABELLED, Sized), changing(LABELLED, "size", len)),
    "a metaclass": (lambda: isinstance(LABELLED, Chosen), changing(THIS, "ACCEPTS", False)),
    "an enum's fallback": (lambda: Letter(9).name, changing(THIS, "FALLBACK", "B")),
    "a function's attribute": (lambda: getattr(helper, "scale", 1), changing(helper, "scale", 2)),
    "a method's attribute": (
        lambda: hasattr(LABELLED.method, "mark"),
        changing(Labelled.method, "mark", 2),
    ),
    "a signature": (
        lambda: list(inspect.signature(helper).parameters),
        changing(helper, "__wrapped__", lambda other: 0),
    ),
    "a new __init__": (lambda: Plain() is None, changing(Plain, "__init__", lambda self: 1 / 0)),
    "the order of a set": (lambda: list(ORDERED), changing(THIS, "ORDERED", {*reversed([1, 9])})),
    "an equal set": (lambda: str(FLAGS), changing(THIS, "FLAGS", frozenset([True]))),
    "an equal number": (lambda: str(ZERO), changing(THIS, "ZERO", -ZERO)),
    "autocast's dtype": (lambda: torch.get_autocast_dtype("cpu"), half_precision),
}


def asking(question):
    return lambda x: (x + 1, question(), torch.compiler.is_compiling())


def stored(function, x, tmp_path):
    """Returns the function, served by a file of what was traced for `x`."""
    torch.compiler.reset()
    compiled = torch.compile(function)
    compiled(x)
    save_kernels(compiled, tmp_path / "kernels", skip_tracing=True)
    torch.compiler.reset()
    return load_kernels(function, tmp_path / "kernels")


@pytest.mark.parametrize("name", QUESTIONS)
def test_another_answer_is_noticed(name, tmp_path):
    question, change = QUESTIONS[name]
    x = torch.ones(4)
    served = stored(asking(question), x, tmp_path)
    with torch._dynamo.config.patch(recompile_limit=0):
        _, original, is_replayed = served(x)
        with change():
            found, expected = outcome(lambda: served(x)[1]), outcome(question)
    assert is_replayed and found == expected != original


NATIVE_VALUES = {
    "timedelta": (datetime.timedelta(1), datetime.timedelta(2)),
    "date": (datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)),
    "Decimal": (decimal.Decimal(1), decimal.Decimal(2)),
    "bytearray": (bytearray(b"a"), bytearray(b"b")),
    "a Python operand": (fractions.Fraction(1), fractions.Fraction(2)),
}


@pytest.mark.filterwarnings("ignore:compiled_pickle")
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("name", NATIVE_VALUES)
def test_a_native_comparison_is_not_stale(name, is_nested, tmp_path):
    first, second = NATIVE_VALUES[name]
    left = [decimal.Decimal(1) if name == "a Python operand" else copy.copy(first)]
    right = [first]
    question = (lambda: left == right) if is_nested else (lambda: left[0] >= right[0])
    served = stored(asking(question), torch.ones(4), tmp_path)
    right[0] = second
    with torch._dynamo.config.patch(recompile_limit=0):
        assert served(torch.ones(4))[1] is False


def write_by_address():
    BY_ADDRESS[id(LABELLED)] = 1


def remember_for_a_moment():
    seen = {}
    seen[id(LABELLED)] = 1
    return seen.get(id(LABELLED))


def test_an_address_may_be_a_key_within_the_frame(tmp_path):
    served = stored(asking(remember_for_a_moment), torch.ones(4), tmp_path)
    with torch._dynamo.config.patch(recompile_limit=0):
        assert served(torch.ones(4))[1:] == (1, True)


@pytest.mark.parametrize(
    "question",
    [
        lambda: id(LABELLED) % 7,
        lambda: hash(LABELLED),
        lambda: id(helper) in BY_ADDRESS,
        write_by_address,
    ],
)
def test_an_address_is_never_stored(question, tmp_path):
    served = stored(asking(question), torch.ones(4), tmp_path)
    with torch._dynamo.config.patch(recompile_limit=0):
        assert not served(torch.ones(4))[2]


def test_a_view_of_a_changed_input_lies_in_that_input(tmp_path):
    def shift(x):
        x.add_(1)
        return x[1:], torch.compiler.is_compiling()

    served = stored(shift, torch.arange(4.0), tmp_path)
    with torch._dynamo.config.patch(recompile_limit=0):
        whole = torch.arange(8.0)
        view, is_replayed = served(whole[4:])
    view.neg_()
    assert is_replayed and is_same(whole, torch.tensor([0.0, 1, 2, 3, 5, -6, -7, -8]))
