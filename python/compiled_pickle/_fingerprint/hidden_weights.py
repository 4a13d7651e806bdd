"""Finds the modules and tensors that an object holds, and that its own pickling leaves out."""

from collections import deque
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .. import _core
from .._attributes import attributes_of, dict_of, restore
from .._torch.parts import is_tensor_or_module
from .rules import Extra

_MAX_OBJECTS = 100_000


def _parts(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind is MethodType:
        return [value.__self__]
    if kind is FunctionType:
        return _core.recognise(value) or ()
    if issubclass(kind, dict):
        return [*dict.values(value), *dict_of(value).values()]
    for sequence in (list, tuple, set, frozenset, deque):
        if issubclass(kind, sequence):
            return list(sequence.__iter__(value))
    return () if issubclass(kind, type | ModuleType) else attributes_of(value).values()


def _weights_under(root: Any, seen: dict[int, Any]) -> list[Any]:
    found, pending = [], [root]
    while pending and len(seen) < _MAX_OBJECTS:
        if id(value := pending.pop()) not in seen and type(value) not in (str, int, float):
            seen[id(value)] = value
            if is_tensor_or_module(value):
                found.append(value)
            else:
                pending += _parts(value)
    return found


def finder(get_pickled_state: Callable[[Any], Any]) -> Extra:
    """Return an `Extra` that finds the weights which `get_pickled_state(instance)` leaves out."""

    def hidden(instance: object, walk: Any) -> dict[str, Any]:
        from .walks import uses_torch

        held = {name: value for name, value in attributes_of(instance).items() if uses_torch(value)}
        if not held:
            return {}
        before = dict(own := dict_of(instance))
        try:
            kept = get_pickled_state(instance)
            seen = {id(instance): instance}
            _weights_under(kept, seen)
        except Exception:  # the walk will raise this again, and report it
            return {}
        finally:
            restore(own, before)
        found = {name: _weights_under(value, seen) for name, value in held.items()}
        return {name: tuple(weights) for name, weights in found.items() if weights}

    return hidden
