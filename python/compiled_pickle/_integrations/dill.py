"""dill, and through it multiprocess and Datasets' workers."""

import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from .. import _core, _patches, _stable_pickler
from .._fingerprint import plans
from .._fingerprint.rules import Rule, state
from .._pickling import picklers
from .._pickling.hooks import hook_for
from .._torch.names import TELLTALE_KEYS, without_marks


def reducer_override(place: _patches.Place) -> Any:
    return picklers.reducer_override(place, sys.modules["dill._dill"]._locate_function)


def batch_setitems(place: _patches.Place) -> Any:
    """Every dict passes through this method, including the globals of a function."""
    return hook_for(place, _core.items_hook(TELLTALE_KEYS, without_marks, place.get()))


def globalvars(find: Callable[..., Any], /, func: Any, *args: Any, **kwargs: Any) -> Any:
    """dill gathers globals from all the functions that it can reach, Dynamo's and ours among them.
    A compiled function's original is pickled on its own, with its own globals."""
    function = func.__func__ if type(func) is MethodType else func
    if _core.recognise(function):
        return {}
    original = _patches.original_of(function)
    found = find(func if original is function else original, *args, **kwargs)
    return dict(sorted(found.items())) if _stable_pickler.is_running.get() else found


def save_as_unpatched(place: _patches.Place) -> Callable[[Any, Any], None]:
    """Make Datasets hash a patched function to the bytes that the library's own would give."""
    save_function = place.get()

    def save(pickler: Any, function: Any) -> None:
        if (unpatched := _patches.as_if_unpatched(function)) is function:
            save_function(pickler, function)
        else:
            pickler.save(unpatched)

    return save


def _registered_rule(cls: type) -> Rule | None:
    """For a class that the user has taught dill, or Datasets, to pickle."""
    for name in ("datasets.utils._dill", "dill"):
        module: Any = sys.modules.get(name)
        save = dict.get(module.Pickler.dispatch, cls) if module else None
        if save and str(save.__module__).partition(".")[0] not in ("datasets", "dill", "pickle"):
            return state(module.dumps)
    return None


def add_rules() -> None:
    plans.fallbacks.append(_registered_rule)
