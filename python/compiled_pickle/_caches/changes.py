"""Finds which objects a run changed, and whether another transform reaches one of them."""

import collections
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .._fingerprint.bytecode import nested_codes
from .._torch.rules.tensors import is_tensor_class
from .lazy_loads import changes_with_use
from .lazy_state import fills
from .slots import holders_among, is_globals, slots_of

_COLLECTIONS = (list, set, collections.deque)


def _parts(reached: list[Any]) -> list[Any]:
    return [*holders_among(reached), *(each for each in reached if type(each) in _COLLECTIONS)]


def _outline(part: Any) -> dict[Any, int]:
    """Which objects it holds, by slot."""
    if type(part) in _COLLECTIONS:
        return {None: hash(tuple(map(id, part)))}
    if issubclass(type(part), dict) and not is_globals(part):
        return {None: hash(tuple(map(id, dict.values(part))))}
    return {name: id(value) for name, value in slots_of(part).items()}


def _is_array(value: object) -> bool:
    return is_tensor_class(type(value)) or type(value).__name__ == "ndarray"


def _reference(value: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value


class Changes:
    """What the runs of one transform have changed."""

    def __init__(self) -> None:
        #: By address, each object and its slots that changed.
        self._objects: dict[int, tuple[Callable[[], Any], set[Any]]] = {}

    def add(self, value: object, slots: set[Any]) -> None:
        self._objects[id(value)] = _reference(value), slots | self._slots(value)

    def _slots(self, value: object) -> set[Any]:
        reference, slots = self._objects.get(id(value), (None, set()))
        return slots if reference is not None and reference() is value else set()

    def are_among(self, reached: list[Any]) -> bool:
        functions = [each for each in reached if type(each) is FunctionType]
        names = {n for f in functions for code in nested_codes(f.__code__) for n in code.co_names}
        return any(
            self._slots(each) & names if is_globals(each) else self._slots(each)
            for each in (*reached, *holders_among(reached))
        )


class Snapshot:
    """Taken as a run begins."""

    def __init__(self, reached: list[Any]) -> None:
        self._reached = reached
        self._outlines = [(part, _outline(part)) for part in _parts(reached)]

    def compare(self, changes: Changes) -> None:
        """Add what has changed since. Call this only if something has."""
        found = [(each, {None}) for each in self._reached if changes_with_use(each)]
        for part, before in self._outlines:
            now, fill = _outline(part), fills.get(id(part))
            slots = {name for name in {*before, *now} if before.get(name) != now.get(name)}
            if slots := slots - set(fill.before if fill else ()):
                found.append((part, slots))
        # An outline does not show what was written into an array.
        if not any(self._counts(value, slots) for value, slots in found):
            found += [(each, {None}) for each in self._reached if _is_array(each)]
        for value, slots in found:
            changes.add(value, slots)

    @staticmethod
    def _counts(value: object, slots: set[Any]) -> bool:
        """Dynamo and `warnings` add globals of their own."""
        return not is_globals(value) or not all(str(name).startswith("__") for name in slots)
