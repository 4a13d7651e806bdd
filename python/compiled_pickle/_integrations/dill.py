"""dill, and through it multiprocess and Datasets' workers."""

import functools
import sys
from types import MethodType
from typing import Any

from .. import _core, _stable_pickler
from .._fingerprint import plans
from .._fingerprint.rules import Rule, state
from .._torch.names import TELLTALE_KEYS, without_marks


def _stop_at_wrappers(detect: Any) -> None:
    """dill gathers globals from all the functions that it can reach, Dynamo's among them. The
    original is pickled on its own, with its own globals."""
    find_globals = detect.globalvars

    @functools.wraps(find_globals)
    def globalvars(func: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if _core.recognise(func.__func__ if type(func) is MethodType else func):
            return {}
        found = find_globals(func, *args, **kwargs)
        return dict(sorted(found.items())) if _stable_pickler.is_running.get() else found

    detect.globalvars = globalvars


def _drop_marks(pickler: Any) -> None:
    """Every dict passes through here, the globals of a function stored by value included."""
    hook = _core.items_hook(TELLTALE_KEYS, without_marks, pickler._batch_setitems)
    _core.set_method(pickler, "_batch_setitems", hook)


def _registered_rule(cls: type) -> Rule | None:
    """For a class that the user has taught dill, or Datasets, to pickle."""
    for name in ("datasets.utils._dill", "dill"):
        module: Any = sys.modules.get(name)
        save = dict.get(module.Pickler.dispatch, cls) if module else None
        if save and str(save.__module__).partition(".")[0] not in ("datasets", "dill", "pickle"):
            return state(module.dumps)
    return None


def install(dill: Any) -> None:
    hook = _core.pickler_hook(dill._dill._locate_function, None)
    _core.set_method(dill.Pickler, "reducer_override", hook)
    _stop_at_wrappers(dill.detect)
    _drop_marks(dill.Pickler)
    plans.fallbacks.append(_registered_rule)
