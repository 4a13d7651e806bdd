"""Gives a function that a patch puts in place the name and signature of what it replaces."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _core
from .._patches import Place


def hook_for(place: Place, function: Callable[..., Any]) -> Any:
    """Return `function` as a method, or a function of a module, that pickles by its place's name.
    Calling the result adds no Python frame."""
    hook: Any = _core.Hook(function)
    if (replaced := place.get()) is not None:
        functools.update_wrapper(hook, replaced, updated=())
    hook.__name__ = place.name
    if isinstance(place.owner, type):
        hook.__module__ = place.owner.__module__
        hook.__qualname__ = f"{place.owner.__qualname__}.{place.name}"
    else:
        hook.__module__, hook.__qualname__ = place.owner.__name__, place.name
    return hook
