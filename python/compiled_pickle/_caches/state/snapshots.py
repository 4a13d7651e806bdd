"""Finds the places that differ between two readings of a value."""

import contextlib
import functools
import io
import operator
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..._attributes import dict_of
from ..._fingerprint.bytecode import globals_assigned
from ..._fingerprint.digests import fingerprint
from ..._fingerprint.origins import is_users_function
from ..._fingerprint.paths import root_name
from ..._fingerprint.torch_rules.tensors import gradient_mark
from ..._torch.names import is_global_mark
from . import slots
from .readings import Digests, Reading
from .slots import ABSENT, CACHED_FUNCTION, CONTENTS, Slot

#: The holder is a tensor, and its `.grad` has changed.
GRADIENT = Slot("grad")
#: The holder is an open file, and the old value its size.
WRITTEN = Slot("written")
_FILE_TYPES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)


class Change(NamedTuple):
    holder: Any
    slot: Slot
    old: Any  # ABSENT for an array, of which no copy is kept
    new: Any


def binds_submodule(change: Change) -> bool:
    """Whether the change is only an import binding a submodule in its package."""
    is_global = slots.is_namespace(change.holder)
    name = f"{change.holder.get('__name__')}.{change.slot.name}" if is_global else ""
    return sys.modules.get(name, ABSENT) is change.new is not ABSENT


def _are_same(first: Iterable[Any], second: Iterable[Any]) -> bool:
    return all(map(operator.is_, first, second))


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in (int, str) and old == new)


def _output_position(holder: Any) -> int | None:
    """Return the position of a file on disk that is open for writing, or else None."""
    if type(holder) in _FILE_TYPES:
        with contextlib.suppress(OSError, ValueError):
            is_named = holder.writable() and not isinstance(holder.name, int)
            if is_named and os.path.isfile(holder.name):
                return int(holder.tell())
    return None


def _dict_changes(holder: Any, old: dict[Any, Any], new: dict[Any, Any]) -> Iterator[Change]:
    if len(new) < len(old) or not _are_same(old, new):  # not only added to, or in another order
        yield Change(holder, CONTENTS, old, new)
    elif len(new) > len(old) or not _are_same(old.values(), new.values()):
        for key, value in new.items():
            if not _is_same(earlier := old.get(key, ABSENT), value):
                yield Change(holder, Slot("[", key), earlier, value)


def _content_changes(holder: Any, old: Any) -> Iterator[Change]:
    new = slots.contents(holder)
    if slots.container_type(holder) is None:
        is_same = fingerprint(old) == fingerprint(new)
    elif type(old) is dict:
        yield from _dict_changes(holder, old, new)
        return
    else:
        is_same = len(old) == len(new) and _are_same(old, new) if type(old) is list else old == new
    if not is_same:
        yield Change(holder, CONTENTS, old, new)


def _counted_globals(reading: Reading) -> set[str]:
    """The globals that count because the code may find them."""
    readers = {
        id(each)
        for each in reading.objects
        if issubclass(type(each), ModuleType) or type(each) is FunctionType
    }
    names = (str(name).rpartition(".")[2] for at, name in reading.counted if at in readers)
    return set(filterfalse(is_global_mark, names))


class Snapshot:
    """Shallow copies of the objects that a reading covers. Arrays are known by their digests."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self._attributes: dict[int, dict[str, Any]] = {}
        self._contents: dict[int, Any] = {}
        self._gradients: dict[int, Any] = {}  # of arrays
        self._positions: dict[int, int] = {}  # of output files
        self._global_names = reading.names()
        for holder in reading.holders:
            if slots.is_namespace(holder):
                self._attributes[id(holder)] = holder.copy()
            elif slots.is_array(holder):
                self._gradients[id(holder)] = gradient_mark(holder)
            elif (position := _output_position(holder)) is not None:
                self._positions[id(holder)] = position
            else:
                self._attributes[id(holder)] = slots.attributes(holder)
                self._contents[id(holder)] = slots.contents(holder)

    @functools.cached_property
    def _variables(self) -> set[str]:
        named = filterfalse(is_global_mark, self._global_names)
        return _counted_globals(self.reading).union(named)

    def _cells(self, counted: set[tuple[int, Any]]) -> set[int]:
        functions = (each for each in self.reading.holders if type(each) is FunctionType)
        cells = ((f, *pair) for f in functions for pair in slots.cells_of(f).items())
        return {id(cell) for function, name, cell in cells if (id(function), name) in counted}

    def _attribute_changes(self, holder: Any, names: Iterable[str] | None) -> Iterator[Change]:
        is_namespace = slots.is_namespace(holder)
        old = self._attributes[id(holder)]
        new = holder if is_namespace else slots.attributes(holder)
        for name in {**old, **new} if names is None else names:
            first, second = old.get(name, ABSENT), new.get(name, ABSENT)
            if type(holder) is CACHED_FUNCTION and ABSENT not in (first, second):
                flat = ([part for entry in each for part in entry] for each in (first, second))
                if sorted(map(id, next(flat))) == sorted(map(id, next(flat))):
                    continue
            if not _is_same(first, second):
                yield Change(holder, Slot("[" if is_namespace else ".", name), first, second)

    def references(self) -> Iterator[Change]:
        """Yield each change to which object a slot holds, even if no fingerprint sees it."""
        for holder in self.reading.holders:
            if slots.is_namespace(holder):
                changes = self._attribute_changes(holder, None)
                yield from (each for each in changes if not is_global_mark(each.slot.name))
            elif id(holder) in self._attributes:
                yield from self._attribute_changes(holder, None)
                if slots.container_type(holder):
                    yield from _content_changes(holder, self._contents[id(holder)])

    def changes(self, after: Reading, digests: Digests) -> list[Change]:
        """Return what differs in `after`, a new reading of the same value that filled `digests`."""
        before, found = self.reading, list[Change]()
        differs = after.digest != before.digest
        counted = before.counted | after.counted if differs else before.counted
        variables = sorted(self._variables.union(_counted_globals(after) if differs else ()))
        cells = self._cells(counted) if differs else set()
        earlier = before.walk.digests or {}
        for holder in before.holders:
            address = id(holder)
            if slots.is_namespace(holder):
                found += filterfalse(binds_submodule, self._attribute_changes(holder, variables))
            elif address in self._gradients:
                if gradient_mark(holder) != self._gradients[address]:
                    found.append(Change(holder, GRADIENT, ABSENT, ABSENT))
                has_both = address in digests and address in earlier
                if has_both and digests[address][1] != earlier[address][1]:
                    found.append(Change(holder, CONTENTS, ABSENT, holder))
            elif address in self._positions:
                if _output_position(holder) != self._positions[address]:
                    found.append(Change(holder, WRITTEN, self._positions[address], ABSENT))
            elif not differs:
                # Some libraries' rules count a model as in eval mode, whichever mode it is in.
                mode = self._attributes[address].get("training", ABSENT)
                if (address, "training") in counted and dict_of(holder).get("training") is not mode:
                    found += self._attribute_changes(holder, ["training"])
            else:
                changes = self._attribute_changes(holder, None)
                found += (
                    c for c in changes if address in cells or (address, c.slot.name) in counted
                )
                if self._contents[address] is not None:
                    found += _content_changes(holder, self._contents[address])
        return found

    def assigned(self) -> list[tuple[Any, Slot]]:
        """Return the globals that the code assigns and that do not count, as nothing reads them."""
        read = {name for _, name in self.reading.counted}
        places = {
            (id(function.__globals__), name): (function.__globals__, Slot("[", name))
            for function in self.reading.functions
            for name in globals_assigned(function.__code__)
            if name not in read
        }
        return list(places.values())

    def _parents(self) -> dict[int, tuple[Any, str]]:
        """By the address of each object: what holds it, and the step from there as written."""
        found: dict[int, tuple[Any, str]] = {}
        holders = set(map(id, self.reading.holders))
        for holder in sorted(self.reading.holders, key=lambda each: not slots.is_namespace(each)):
            named = self._attributes.get(id(holder), {})
            if slots.is_namespace(holder):
                steps = [(named.get(name), name) for name in sorted(self._global_names)]
            elif type(holder) is FunctionType and is_users_function(holder):
                cells = slots.cells_of(holder).items()
                steps = [(cell, name) for name, cell in cells]
                steps += [(slots.get(cell, slots.CELL), name) for name, cell in cells]
            elif type(items := self._contents.get(id(holder))) is dict:
                steps = [(v, f"[{k!r}]") for k, v in items.items() if id(v) in holders]
            else:
                steps = [(value, f".{name}") for name, value in named.items()]
            for value, step in steps if type(holder) is not CellType else ():
                found.setdefault(id(value), (holder, step))
        return found

    def names(self, changes: Iterable[Change]) -> list[str]:
        """Return what the program calls the variables that these changes are in."""
        places = {}
        for holder, slot, _, _ in changes:
            is_variable = slot.kind == "." or slots.is_namespace(holder)
            places[id(holder), slot if is_variable else CONTENTS] = holder
        parents, found = self._parents() if places else {}, []
        for (_, slot), value in places.items():
            is_step = slot.kind == "." and type(value) not in (CellType, CACHED_FUNCTION)
            last_step = f".{slot.name}" if is_step else ""
            path = slot.name if slots.is_namespace(value) else last_step
            seen = set()
            while path[:1] in ("", ".", "[") and id(value) in parents and id(value) not in seen:
                seen.add(id(value))
                value, step = parents[id(value)]
                path = step + path
            if path[:1] in ("", ".", "["):
                is_argument = type(value) is dict and path[:2] == "['"
                path = path[2:].replace("']", "", 1) if is_argument else root_name(value) + path
            found.append(path.removeprefix("fn_kwargs"))
        return list(dict.fromkeys(found))
