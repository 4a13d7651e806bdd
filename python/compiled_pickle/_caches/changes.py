"""Finds which objects a run changed, and whether another transform reaches one of them."""

import array
import collections
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .._fingerprint.bytecode import nested_codes
from .effects import is_array
from .harmless import Harmless
from .lazy_loads import changes_with_use
from .lazy_state import fills
from .slots import contents, holders_among, is_globals, slots_of

_COLLECTIONS = (list, set, collections.deque)


def _parts(reached: list[Any]) -> list[Any]:
    return [*holders_among(reached), *(each for each in reached if type(each) in _COLLECTIONS)]


def _outline(part: Any) -> dict[Any, int]:
    """Which objects it holds, by slot."""
    if issubclass(type(part), dict) and not is_globals(part):
        return {None: contents((*dict.keys(part), *dict.values(part)))}
    slots = {} if type(part) in _COLLECTIONS else slots_of(part)
    outline = {name: contents([value]) for name, value in slots.items()}
    for kind in _COLLECTIONS:
        if issubclass(type(part), kind):
            outline[None] = contents(kind.__iter__(part))
    return outline


def _hides_changes(value: object) -> bool:
    """Whether it can change with no sign in an outline."""
    return changes_with_use(value) or type(value) in (bytearray, array.array)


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

    def __bool__(self) -> bool:
        return bool(self._objects)

    def are_among(self, reached: list[Any], harmless: Harmless) -> bool:
        """Whether another transform reads one of them. It needs none that is harmless to it."""
        functions = [each for each in reached if type(each) is FunctionType]
        names = {n for f in functions for code in nested_codes(f.__code__) for n in code.co_names}
        for each in (*reached, *holders_among(reached)):
            slots = self._slots(each) & names if is_globals(each) else self._slots(each)
            if slots and slots - harmless.among(each, slots):
                return True
        return False


class Snapshot:
    """Taken as a run begins. Without `digest`, it cannot tell that an array was written to."""

    def __init__(self, reached: list[Any], digest: Callable[[object], str | None] | None) -> None:
        self._reached, self._digest = reached, digest
        self._outlines = [(part, _outline(part)) for part in _parts(reached)]
        self._arrays = list(filter(is_array, reached))
        self._content = digest and digest(self._arrays)

    def compare(self, changes: Changes, *, is_lasting: bool) -> None:
        """Add what has changed since. Call this only if something has."""
        for part, before in self._outlines:
            now, fill = _outline(part), fills.get(id(part))
            slots = {name for name in {*before, *now} if before.get(name) != now.get(name)}
            if slots := slots - set(fill.before if fill else ()):
                changes.add(part, slots)
        if not is_lasting:
            return
        is_same = self._digest and self._content and self._digest(self._arrays) == self._content
        for each in (*filter(_hides_changes, self._reached), *(() if is_same else self._arrays)):
            changes.add(each, {None})
