"""Hooks the standard library's picklers and copy.deepcopy."""

import copy
import functools
import io
import pickle
import threading
from types import FunctionType, NotImplementedType
from typing import Any

from . import _core
from ._hooks import attempt

_checking = threading.local()


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    return value is None or isinstance(value, str | int | float)


def _check_picklable(pickler: Any, record: _core.Record) -> NotImplementedType:
    """Try each argument on its own first, so that an error can say which one is at fault."""
    doubtful = {name: value for name, value in record.arguments.items() if not _is_plain(value)}
    if not doubtful or getattr(_checking, "active", False):
        return NotImplemented
    try:
        trial = type(pickler)(io.BytesIO())
    except Exception:  # a pickler with a constructor of its own reports in its own words
        return NotImplemented
    if hasattr(pickler, "_recurse"):
        trial._recurse, trial._byref = pickler._recurse, pickler._byref
    _checking.active = True
    try:
        for name, value in doubtful.items():
            try:
                trial.dump(value)
            except Exception as error:
                raise pickle.PicklingError(
                    f"cannot pickle torch.compile's argument {name}={value!r}: {error}. Define "
                    "it at the top level of a module, or register the backend and pass its name"
                ) from error
    finally:
        _checking.active = False
    return NotImplemented


def _hook_pickle() -> None:
    for pickler in (pickle.Pickler, pickle._Pickler):
        hook = _core.pickler_hook(None, vars(pickler).get("reducer_override"))
        _core.set_method(pickler, "reducer_override", hook)
    # CPython does not promise that its C pickler finds a method which was put there.
    probe = _core.Record("compile", {"backend": lambda: None})
    try:
        pickle.dumps(probe)
    except Exception as error:
        if "torch.compile's argument" in str(error):
            return
    raise RuntimeError("this Python's pickler ignores reducer_override; use dill or cloudpickle")


def _hook_deepcopy() -> None:
    internals = vars(copy)
    internals["_deepcopy_dispatch"][FunctionType] = _core.deepcopy_function
    if "_atomic_types" in internals:  # Python 3.14
        internals["_atomic_types"] = internals["_atomic_types"] - {FunctionType}


@functools.cache
def install() -> None:
    """Call once something compiled can exist. Until then, pickle and copy are untouched."""
    attempt("pickling compiled functions", _hook_pickle)
    attempt("deep-copying compiled functions", _hook_deepcopy)


_core.bind(check_picklable=_check_picklable)
