"""Writes down what a run changed, and leaves the program in the same state on a hit."""

import contextlib
import functools
import gc
import itertools
import secrets
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ... import _core, _messages
from ..._fingerprint.digests import fingerprint
from . import loads, process, slots
from .comparison import Outcome
from .loads import Load
from .plain_data import Reader, Writer
from .readings import Reading, of_module
from .slots import Slot

#: Repeats a skipped run, and stops early once the given function returns true.
Repeat = Callable[[Callable[[], bool]], object]
_Assignment = tuple[Any, Slot, Any]


class Effects(NamedTuple):
    """What a run changed, in stored form. A holder is stored as a module's name, or "" for the
    transform, and its index in that reading's `holders`."""

    #: The transform's digest once the changes are restored, if that is known.
    after: str | None
    #: Each is a holder, and a change as `plain_data.py` writes it.
    data: list[Any]
    names: list[str]
    #: Each is a holder, the name of a global, and the digest that its value must have.
    assigned: list[Any]
    #: Each is a holder, a slot, a digest, an origin, and whether the place must be empty.
    loads: list[Any]
    is_steady: bool
    process: list[Any]


class MismatchError(Exception):
    """The program cannot be left as the run left it."""


def _digest_of(holder: Any, name: str) -> str:
    value = holder.get(name, slots.ABSENT)
    try:
        return "" if value is slots.ABSENT else fingerprint(value)
    except _core.FingerprintError:
        return secrets.token_hex()  # it equals no other, so the run is made again


def write(outcome: Outcome, parts: dict[str, Reading], after: Reading) -> tuple[Effects, bytes]:
    """Return the stored form of an outcome, and its arrays' bytes. `parts` are the readings from
    before the run. Raises KeyError if they lack a holder."""
    addresses = {
        id(holder): [name, index]
        for name, reading in reversed(parts.items())
        for index, holder in enumerate(reading.holders)
    }
    writer = Writer(addresses)
    data = [[addresses[id(each.holder)], writer.write_change(*each)] for each in outcome.data]
    assigned = [[addresses[id(h)], s.name, _digest_of(h, s.name)] for h, s in outcome.assigned]
    loaded = [
        [
            addresses[id(after.walk.holders[load])],
            [load.slot.kind, writer.write(load.slot.name)],
            *(load.digest, load.origin, was_empty),
        ]
        for load, was_empty in outcome.loaded.items()
        if load in after.walk.tokens
    ]
    names, is_steady, in_process = outcome.names, outcome.is_steady, list(outcome.in_process)
    effects = Effects(after.digest, data, names, assigned, loaded, is_steady, in_process)
    return effects, bytes(writer.data)


def _assign(assignments: Iterable[_Assignment], undo: list[_Assignment]) -> None:
    """Make the assignments, and prepend to `undo` those that reverse them."""
    done = []
    try:
        for holder, slot, value in assignments:
            done.append((holder, slot, slots.get(holder, slot)))
            slots.put(holder, slot, value)
    finally:
        undo[:0] = done[::-1]


class Restoration:
    """Puts back what a run changed. Raises an error, with nothing changed, if it cannot.

    Args:
        before: The reading by whose digest the record was found.
        name: What to call the skipped call in a message.
    """

    _counter = itertools.count()

    def __init__(
        self, effects: Effects, data: bytes, before: Reading, name: str, repeat: Repeat
    ) -> None:
        self._name, self._repeat, self._is_steady = name, repeat, effects.is_steady
        self._sequence = next(self._counter)
        self._undo: list[_Assignment] = []
        #: Each place that the run would have filled, with what was known of it before.
        self._places: list[tuple[Any, Load, Load | None]] = []
        changes = process.Changes(*effects.process)
        self._has_drawn, self._variables = bool(changes.generators), changes.variables
        self._process = process.ProcessState() if any(changes) or effects.loads else None
        try:
            self._put_back(effects, data, before, changes)
        except BaseException:
            self.undo()
            raise

    def _put_back(
        self, effects: Effects, data: bytes, before: Reading, changes: process.Changes
    ) -> None:
        parts = {"": before}

        def holder_at(address: list[Any]) -> Any:
            name, index = address
            if name not in parts and name in before.walk.by_source:
                __import__(name)
                parts[name] = of_module(name, before)
            return parts[name].holders[index]

        if not process.may_apply(changes) or any(
            _digest_of(holder_at(at), name) != digest for at, name, digest in effects.assigned
        ):
            raise MismatchError
        reader = Reader(holder_at, data)
        assignments = [reader.read_change(holder_at(at), change) for at, change in effects.data]
        places: list[Any] = [
            (holder_at(at), Slot(s[0], reader.read(s[1])), *r) for at, s, *r in effects.loads
        ]
        _assign(assignments, self._undo)
        process.apply(changes)
        changed = {id(holder) for holder, _, _ in assignments}
        digests = {k: v for k, v in (before.walk.digests or {}).items() if k not in changed}
        for holder, slot, digest, origin, was_empty in places:
            load = Load(slot, id(type(holder)), digest, origin)
            self._leave_unloaded(holder, slot, load, was_empty)
            load.actual = before.walk.read_value(holder, load).digest
        is_changed = assignments or places or effects.after != before.digest
        if is_changed and effects.after and before.again(digests).digest != effects.after:
            raise MismatchError

    def _leave_unloaded(self, holder: Any, slot: Slot, load: Load, was_empty: bool) -> None:
        is_filled = not loads.is_unfilled(slot, slots.get(holder, slot))
        if is_filled and (was_empty or not self._is_steady):
            raise MismatchError
        earlier = loads.of(holder).get(slot)
        load.skipped = (*(earlier.skipped if earlier and not was_empty else ()), self)
        self._places.append((holder, load, earlier))
        loads.put(holder, slot, load)
        if _ON_COLLECTION not in gc.callbacks:
            gc.callbacks.append(_ON_COLLECTION)

    def undo(self) -> None:
        for holder, load, earlier in reversed(self._places):
            loads.put(holder, load.slot, earlier)
        _assign(self._undo, [])
        self._undo, self._places = [], []
        if self._process is not None:
            self._process.put_back(self._variables)

    def is_filled(self) -> bool:
        values = ((load.slot, slots.get(holder, load.slot)) for holder, load, _ in self._places)
        return not any(loads.is_unfilled(*each) for each in values)

    def _repeat_run(self) -> None:
        """Repeat the skipped run from its original state, and keep only what it loads."""
        refills = all(loads.refills_itself(holder) for holder, _, _ in self._places)
        if self._process is None or (refills and self._is_steady and not self._has_drawn):
            return
        extent = "the first batch of " if self._is_steady else ""
        _messages.tell(f"repeating {extent}an earlier {self._name}, for what it loads")
        now, redo = process.ProcessState(), list[_Assignment]()
        try:
            _assign(self._undo, redo)
            self._process.put_back(self._variables)
            self._repeat(lambda: self._is_steady and self.is_filled())
        finally:
            items = [
                (h, x.slot, slots.get(h, x.slot)) for h, x, _ in self._places if x.slot.kind == "["
            ]
            _assign([*redo, *items], [])
            now.put_back(self._variables)


def load_skipped(unloaded: list[Load]) -> None:
    """Fill the places that hits have left empty, as their runs would have."""
    skipped = {each for load in unloaded for each in load.skipped}
    for table in loads.known.values():
        for load in table.values():
            if load in unloaded or (load.skipped and skipped.issuperset(load.skipped)):
                load.actual, load.skipped = None, ()
    for each in sorted(skipped, key=lambda each: each._sequence):
        each._repeat_run()


def _release_filled() -> None:
    """Drop skipped runs whose models the program has since loaded. They would keep those alive."""
    with contextlib.suppress(Exception):
        for load in (each for table in list(loads.known.values()) for each in table.values()):
            if load.skipped and load.skipped[0].is_filled():
                load.skipped = ()


_ON_COLLECTION = functools.partial(_core.before_full_collection, _release_filled)
