"""rowwise()."""

import contextlib
import functools
from types import MethodType
from typing import TypeVar

from ..._torch.parts import innermost

#: Holds a plain value, so that a decorated function still loads where this package is missing.
_ATTRIBUTE = "_compiled_pickle_rowwise"

_Decorated = TypeVar("_Decorated")


def rowwise(transform: _Decorated, /) -> _Decorated:
    """Say that each row which a transform returns depends on its own input row alone.

    `Dataset.map` and `filter` then reuse a row whatever batch it was in, also for a data set in
    memory. The decorator returns the same object.
    """
    if not callable(transform):
        raise TypeError(f"rowwise takes a transform, not {transform!r}")
    if isinstance(transform, MethodType):  # it takes no attribute
        transform = functools.partial(transform)
    try:
        setattr(transform, _ATTRIBUTE, True)
    except (AttributeError, TypeError):
        raise TypeError(
            f"rowwise cannot decorate {transform!r}; decorate a function that calls it"
        ) from None
    return transform


def is_rowwise(value: object) -> bool:
    """The mark may be on what a partial, a method or an object's `__call__` calls."""
    for each in (value, innermost(value), vars(type(value)).get("__call__")):
        with contextlib.suppress(AttributeError):
            return object.__getattribute__(each, _ATTRIBUTE) is True
    if isinstance(value, functools.partial):
        return is_rowwise(value.func)
    return type(value) is MethodType and is_rowwise(value.__func__)
