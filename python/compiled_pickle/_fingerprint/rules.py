"""The vocabulary in which a class's fingerprint is described."""

import enum
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

from .. import _core


class Method(enum.IntEnum):
    """How the C walk reads an instance."""

    REDUCE = _core.PLAN_REDUCE  # as pickle would, by `function` if there is one
    STATE = _core.PLAN_STATE  # whatever `function` returns
    ATTRIBUTES = _core.PLAN_ATTRIBUTES  # the dict from `function`, or __dict__, in any order
    MODULE = _core.PLAN_MODULE  # the same, for an nn.Module
    TENSOR = _core.PLAN_TENSOR
    ARRAY = _core.PLAN_ARRAY
    STREAM = _core.PLAN_STREAM  # the buffers that `function` yields, if a digest is wanted
    IGNORE = _core.PLAN_IGNORE


#: Takes an instance and the walk, and returns more attributes that count. An instance that has
#: none is encoded as if there were no such function, so adding one keeps its fingerprint.
Extra = Callable[[Any, Any], dict[str, Any]]


class Rule(NamedTuple):
    """How to read instances of a class and of its subclasses."""

    method: Method | None = None  # None leaves it to a base class
    function: Callable[[Any], Any] | None = None
    ignored: Iterable[str] = ()  # attributes; they add up over the base classes
    counts_as: type | None = None  # the class that counts, if not the instance's own
    is_value: bool | None = None  # whether it is immutable, so that sharing does not count
    extra: Extra | None = None  # these add up too
    is_extra_unseen: bool = False  # Datasets' own hash succeeds without reading the extra state
    is_process: Callable[[Any], bool] | None = None  # see `process_state.py`
    #: Whether `function` misses the attributes that a subclass or the user adds, which must then be
    #: found separately. STATE and STREAM imply it for a subclass from another package.
    omits_attributes: bool = False
    #: Takes the place of a slow `function` in the checks that a run makes every second. It may
    #: sample what the library changes only as a whole.
    outline: Callable[[Any], Any] | None = None


#: Keyed by "module.QualName", or by "package:Name" to match anywhere in a package. Names let a
#: rule be stated without importing its library. A function gives the rule for a given subclass.
Rules = dict[str, Rule | Callable[[type], Rule | None]]


class UnreadableError(TypeError):
    """Raised by a rule for a value whose state cannot be read. Any other error is a fault."""


IGNORE = Rule(Method.IGNORE)


def state(
    function: Callable[[Any], Any], *, is_value: bool | None = None, extra: Extra | None = None
) -> Rule:
    return Rule(Method.STATE, function, is_value=is_value, extra=extra)


def unreadable(reason: str) -> Rule:
    def refuse(instance: object) -> NoReturn:
        raise UnreadableError(reason)

    # Even its class is left alone, as looking at a mock's makes more mocks.
    return Rule(Method.STATE, refuse, counts_as=object, is_value=False)
