"""Writes a frame's guards as steps, which `src/replay/` runs on every call.

Values lie in numbered slots. The first are the roots: the function's globals, its parameters and
its free variables. A step is a row (operation, slot, argument). A *read* fills the next slot:

    attribute, generic_attribute, item     getattr, object.__getattribute__ and [] of the slot
    key                                    the same for a dict, without running a subclass's code
    namespace, type                        its own __dict__, and its type
    module                                 the module that the argument names
    result                                 a function of `runtime.FUNCTIONS`, applied to the slot
    slots                                  a tuple of the slots that the argument lists

A *check* holds or fails:

    equals, length, has_key, lacks_key, lacks_attribute
    key_count          how many of some names are keys of a dict
    same, has_type     it is the value of another slot, or an instance of exactly that
    distinct           no two of the listed slots hold one object
    passes, known      a function of `runtime.FUNCTIONS` accepts it. `known` is for values that
                       cannot change, and is not asked again about the last one that passed
"""

import sys
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, CodeType, MappingProxyType, MethodType, MethodWrapperType
from typing import Any

from .runtime import bound_function, is_constant

Row = tuple[str, int, Any]

GLOBALS = 0

_READS: dict[str, Callable[[Any, Any], Any]] = {
    "attribute": getattr,
    "generic_attribute": object.__getattribute__,
    "item": lambda value, index: value[index],
    "key": dict.__getitem__,
    "namespace": lambda value, _: (
        dict(vars(value)) if isinstance(value, type) else object.__getattribute__(value, "__dict__")
    ),
    "type": lambda value, _: type(value),
    "module": lambda _, name: sys.modules[name],
    "result": lambda value, function: bound_function(*function)(value),
}

#: Values that are made anew at each read, or that Python shares when it likes.
_WITHOUT_IDENTITY = (
    *(tuple, frozenset, CodeType, MappingProxyType),
    *(MethodType, MethodWrapperType, BuiltinFunctionType),
)


class Steps:
    """Takes each step on the values that Dynamo traced, as it writes it.

    An object has one slot. The steps check that what was one object is so still, and that what
    were two are not one now, so whatever was learnt of it by one path holds by every other.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        self.values = list(roots)
        self.rows: list[Row] = []
        self._slots: dict[int, int] = {}  # by the id of their value
        self._taken: dict[tuple[str, int, Any], int] = {}

    def slot_of(self, value: object) -> int | None:
        """Return the slot of an object that some step has reached."""
        return self._slots.get(id(value))

    def identify(self, slot: int) -> int:
        """Return the first slot that holds this one's object, and check that they stay the same."""
        value = self.values[slot]
        if type(value) in _WITHOUT_IDENTITY or is_constant(value):
            return slot
        first = self._slots.setdefault(id(value), slot)
        if first != slot:
            self.check("same", slot, first)
        return first

    def _fill(self, row: Row, value: Any) -> int:
        self.rows.append(row)
        self.values.append(value)
        return len(self.values) - 1

    def read(self, operation: str, slot: int, argument: Any = None) -> int:
        key = (operation, slot, repr(argument))
        if key not in self._taken:
            value = _READS[operation](self.values[slot], argument)
            filled = self._fill((operation, slot, argument), value)
            is_copy = operation == "namespace" and isinstance(self.values[slot], type)
            self._taken[key] = filled if is_copy else self.identify(filled)
        return self._taken[key]

    def has_read(self, operation: str, slot: int, argument: Any) -> bool:
        return (operation, slot, repr(argument)) in self._taken

    def attribute_if_any(self, slot: int, name: str) -> int | None:
        """Read an attribute, or else check that it is still missing."""
        try:
            return self.read("attribute", slot, name)
        except AttributeError:
            self.check("lacks_attribute", slot, name)
            return None

    def result(self, slot: int, function: str, *arguments: Any) -> int:
        return self.read("result", slot, (function, arguments))

    def module(self, name: str) -> int:
        return self.read("module", GLOBALS, name)

    def gather(self, slots: Sequence[int]) -> int:
        return self._fill(("slots", GLOBALS, tuple(slots)), tuple(self.values[s] for s in slots))

    def type_of(self, slot: int) -> int:
        kind = self.slot_of(type(self.values[slot]))
        if kind is None:
            kind = self.read("type", slot)
        elif ("type", slot, "None") not in self._taken:
            self.check("has_type", slot, kind)
        return kind

    def check(self, operation: str, slot: int, argument: Any) -> None:
        key = (operation, slot, argument if operation == "key_count" else repr(argument))
        if key not in self._taken:
            self._taken[key] = slot
            self.rows.append((operation, slot, argument))

    def passes(self, slot: int, function: str, *arguments: Any) -> None:
        self.check("passes", slot, (function, arguments))

    def known(self, slot: int, function: str, *arguments: Any) -> None:
        self.check("known", slot, (function, arguments))

    def finish(self, found: Sequence[int]) -> None:
        """End the steps. A check that holds returns the values of the slots in `found`."""
        self.check("distinct", GLOBALS, tuple(self._slots.values()))
        self.gather(found)
