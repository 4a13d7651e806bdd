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


def _search(root: Any, seen: dict[int, Any]) -> list[Any]:
    found, pending = [], [root]
    while pending and len(seen) < _MAX_OBJECTS:
        if id(value := pending.pop()) not in seen and type(value) not in (str, int, float):
            seen[id(value)] = value
            if is_tensor_or_module(value):
                found.append(value)
            else:
                pending += _parts(value)
    return found


def finder(kept_of: Callable[[Any], Any]) -> Extra:
    """`kept_of` returns what the object's pickle has of it."""

    def hidden(instance: object, walk: Any) -> dict[str, Any]:
        from .walks import uses_torch

        held = {name: value for name, value in attributes_of(instance).items() if uses_torch(value)}
        if not held:
            return {}
        before = dict(own := dict_of(instance))
        try:
            kept = kept_of(instance)
            seen = {id(instance): instance}
            _search(kept, seen)
        except Exception:  # the walk meets it again
            return {}
        finally:
            restore(own, before)
        found = {name: _search(value, seen) for name, value in held.items()}
        return {name: tuple(weights) for name, weights in found.items() if weights}

    return hidden
