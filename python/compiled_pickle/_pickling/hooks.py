"""Makes the replacements for the targets of patches."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _core
from .._patching import Target


def hook_for(target: Target, function: Callable[..., Any]) -> Any:
    """Return `function` under the name and signature of `target`, so that it pickles by that name.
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
