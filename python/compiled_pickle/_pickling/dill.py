"""Patches for dill, which multiprocess and Datasets' workers also use."""

import contextvars
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from .. import _core, _patching
from .._torch.names import MARKED_DICT_KEYS, without_marks
from . import picklers
from .hooks import hook_for

#: True while `dumps` runs. dill gathers a function's globals in a set, whose order varies.
sorts_globals = contextvars.ContextVar("compiled_pickle.dumps", default=False)


def reducer_override(target: _patching.Target) -> Any:
    return picklers.reducer_override(target, sys.modules["dill._dill"]._locate_function)


def batch_setitems(target: _patching.Target) -> Any:
    """Return a `_batch_setitems` that drops Dynamo's marks from every dict, globals included."""
    return hook_for(target, _core.items_hook(MARKED_DICT_KEYS, without_marks, target.get()))


def globalvars(find: Callable[..., Any], /, func: Any, *args: Any, **kwargs: Any) -> Any:
    """Keep dill from gathering the globals of Dynamo's wrappers and of our patches. A compiled
    function's original is pickled separately, with its own globals."""
    function = func.__func__ if type(func) is MethodType else func
    if _core.recognise(function):
        return {}
    original = _patching.original_of(function)
    found = find(func if original is function else original, *args, **kwargs)
    return dict(sorted(found.items())) if sorts_globals.get() else found


def save_as_unpatched(target: _patching.Target) -> Callable[[Any, Any], None]:
    """Make Datasets hash a patched function to the bytes that the library's own would give."""
    save_function = target.get()

    def save(pickler: Any, function: Any) -> None:
        if (unpatched := _patching.as_if_unpatched(function)) is function:
            save_function(pickler, function)
        else:
            pickler.save(unpatched)

    return save
