"""Tells a value that refuses to be read from an error in reading it."""

import functools
import pickle
import signal
import traceback
from types import ModuleType
from typing import Any

from .._attributes import attributes_of, dict_of
from .origins import Origin, file_origin, is_users_class, module_origin
from .rules import UnreadableError

#: What any class raises to say that it cannot be pickled, and what only libraries use for that.
_REFUSALS = (TypeError, pickle.PicklingError, NotImplementedError)
_LIBRARY_REFUSALS = (*_REFUSALS, RuntimeError, ValueError)


def _handler_code(handler: Any) -> object:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def is_refusal(error: Exception, from_reduction: bool) -> bool:
    """Whether the error means "this cannot be pickled", and is not a fault. A timeout, or an error
    from a signal handler, says nothing about the value and is raised again."""
    frames = list(traceback.walk_tb(error.__traceback__))
    handlers = filter(callable, map(signal.getsignal, signal.valid_signals() if frames else ()))
    codes = {id(_handler_code(handler)) for handler in handlers}
    if isinstance(error, TimeoutError) or any(id(frame.f_code) in codes for frame, _ in frames):
        raise error
    if isinstance(error, UnreadableError):
        return True
    if not from_reduction or isinstance(error, RecursionError):
        return False
    if not frames or file_origin(frames[-1][0].f_code.co_filename) >= Origin.LIBRARY:
        return isinstance(error, _LIBRARY_REFUSALS)
    # A TypeError in the user's __getstate__ may be a mistake, and then it does not speak of pickle.
    said = str(error).lower()
    is_meant = type(error) is not TypeError or "pickl" in said or "serial" in said
    return isinstance(error, _REFUSALS) and is_meant


def remains_of(value: object) -> dict[str, Any] | None:
    """Return what still counts of an object that refuses to be pickled.

    The attributes of a library's pool or connection differ in each process, and say nothing of its
    results, so those count only if they hold a model or a tensor.
    """
    from .walks import uses_torch

    if any(base.__module__ == "unittest.mock" for base in type(value).__mro__):
        return None
    if is_users_class(type(value)):
        return {**attributes_of(value), "__class__": type(value)}
    return {name: part for name, part in attributes_of(value).items() if uses_torch(part)}


def values_in(modules: list[ModuleType]) -> list[Any]:
    """Return the globals of the user's modules, and of theirs in turn, which dill would store."""
    values: list[Any] = []
    seen = set()
    while modules:
        module = modules.pop()
        if id(module) not in seen and module_origin(module) <= Origin.USER:
            seen.add(id(module))
            own = list(dict_of(module).values())
            values += own
            modules += [value for value in own if issubclass(type(value), ModuleType)]
    return values
