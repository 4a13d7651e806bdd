"""The machine that runs guards refuses malformed steps, and compares more strictly than ==."""

import math
import sys

import pytest
from compiled_pickle._core import Guards

END = ("slots", 0, ())


@pytest.mark.parametrize(
    "rows",
    [
        (),
        (("equals", 0, 1),),
        (("unknown", 0, None), END),
        (("equals", 1, 1), END),
        (("equals", -1, 1), END),
        (("same", 0, 1), END),
        (("distinct", 0, (0, 5)), END),
        (("slots", 0, [0]),),
        (("key_count", 0, ({"a"}, 0)), END),
        (("length", 0, "1"), END),
        (["equals", 0, 1], END),
    ],
)
def test_malformed_steps_are_refused(rows):
    with pytest.raises((TypeError, ValueError)):
        Guards(1, rows)


@pytest.mark.parametrize(
    ("saved", "found", "holds"),
    [
        (1, 1.0, False),
        (1, True, False),
        (0.0, -0.0, False),
        ((1, (0.0,)), (1, (-0.0,)), False),
        (math.nan, float("nan"), True),
        ((1, "a"), (1, "A".lower()), True),
    ],
)
def test_constants_are_compared_strictly(saved, found, holds):
    assert Guards(1, (("equals", 0, saved), END)).check((found,)) == (() if holds else 0)


def test_an_error_fails_the_step_but_an_interrupt_does_not():
    def interrupt(_):
        raise KeyboardInterrupt

    assert Guards(1, (("type", 0, None), ("attribute", 0, "absent"), END)).check((1,)) == 1
    with pytest.raises(KeyboardInterrupt):
        Guards(1, (("passes", 0, interrupt), END)).check((1,))


def test_a_key_that_replaces_another_is_noticed():
    guards, table = Guards(1, (("key_count", 0, (frozenset("a"), 0)), END)), {"b": 1}
    assert guards.check((table,)) == ()
    table["a"] = table.pop("b")
    assert guards.check((table,)) == 0


def test_checking_leaks_no_reference():
    member = object()
    rows = (("item", 0, 0), ("distinct", 0, (0, 1)), ("length", 0, 1), ("slots", 0, (1,)))
    guards, before = Guards(1, rows), sys.getrefcount(member)
    for _ in range(100):
        assert guards.check(([member],)) == (member,) and guards.check(([member] * 2,)) == 2
    assert sys.getrefcount(member) == before
