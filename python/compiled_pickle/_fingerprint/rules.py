"""The vocabulary in which a class's fingerprint is described."""

import enum
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Method(enum.IntEnum):
    """How the C walk reads an instance. `objects.h` has the same order."""

    REDUCE = 0  # as pickle would, by `function` if there is one
    STATE = 1  # whatever `function` returns
    ATTRIBUTES = 2  # the dict that `function` returns, or __dict__, in any order
    MODULE = 3  # the same, for an nn.Module
    TENSOR = 4
    ARRAY = 5
    STREAM = 6  # the buffers that `function` yields; it runs only if a digest is wanted
    IGNORE = 7


class Rule(NamedTuple):
    """How to read instances of a class and of its subclasses."""

    method: Method | None = None  # None leaves it to a base class
    function: Callable[[Any], Any] | None = None
    ignored: Iterable[str] = ()  # attributes; they add up over the base classes
    counts_as: type | None = None  # the class that counts, if not the instance's own
    is_value: bool | None = None  # whether it is immutable, so that sharing does not count


#: Keyed by "module.QualName", or by "package:Name" to match anywhere in a package. Names let a
#: rule be stated without importing its library. A function gives the rule for a given subclass.
Rules = dict[str, Rule | Callable[[type], Rule | None]]

IGNORE = Rule(Method.IGNORE)


def state(function: Callable[[Any], Any], *, is_value: bool | None = None) -> Rule:
    return Rule(Method.STATE, function, is_value=is_value)


def attributes_of(instance: object) -> dict[str, Any]:
    """Everything in an instance's __dict__ and slots."""
    found = dict(getattr(instance, "__dict__", {}))
    for base in type(instance).__mro__:
        if vars(base).get("__slots__"):
            for name, slot in vars(base).items():
                if type(slot).__name__ == "member_descriptor" and hasattr(instance, name):
                    found[name] = slot.__get__(instance)
    return found
