"""Gives a function that a patch puts in place the name and signature of what it replaces."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _core
from .._patching import Target


def hook_for(target: Target, function: Callable[..., Any]) -> Any:
    """Return `function` as a method, or a function of a module, that pickles by its place's name.
    Calling the result adds no Python frame."""
    hook: Any = _core.Hook(function)
    if (replaced := target.get()) is not None:
        functools.update_wrapper(hook, replaced, updated=())
    hook.__name__ = target.name
    if isinstance(target.owner, type):
        hook.__module__ = target.owner.__module__
        hook.__qualname__ = f"{target.owner.__qualname__}.{target.name}"
    else:
        hook.__module__, hook.__qualname__ = target.owner.__name__, target.name
    return hook
