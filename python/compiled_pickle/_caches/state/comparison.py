"""Compares a transform before and after its run, and sorts the places that differ.

| The change                                                      | A hit          |
|-----------------------------------------------------------------|----------------|
| Plain data                                                      | puts it back   |
| An empty place now holds another object, which the code reads   | leaves it      |
| A count of calls, if no plain data has changed                  | leaves it      |
| Anything else                                                   | is not allowed |
"""

import contextlib
import sys
from collections.abc import Callable, Collection, Iterable
from types import SimpleNamespace
from typing import Any, NamedTuple

from ... import _core
from ..._fingerprint import lazy_imports
from ..._fingerprint.memos import Unseen
from ..._fingerprint.origins import is_users_class
from ..._fingerprint.torch_rules.modes import (
    draws_at_random,
    is_trained,
    is_weight,
    keeps_statistics,
)
from ..._fingerprint.torch_rules.tensors import has_graph
from ..._inputs import count_files, random_state
from ..._torch.parts import is_module
from . import call_counts, loads, process, slots
from .loads import Load
from .plain_data import NotPlainError, Writer
from .readings import Digests, Reading, of_module
from .slots import CONTENTS, Slot
from .snapshots import GRADIENT, WRITTEN, Change, Snapshot, binds_submodule
from .uses import Uses

#: A run that fills more places with objects is gathering them.
_MAX_LOADS = 256
_SCALARS = (bool, int, float, str)


class Outcome(NamedTuple):
    """What a run has changed."""

    #: The names of what a hit cannot restore. If there are any, the other fields do not matter.
    others: list[str]
    data: list[Change] = []  # noqa: RUF012
    names: list[str] = []  # noqa: RUF012 - of the data
    #: The globals that the code assigns and never reads, and that have kept their values.
    assigned: list[tuple[Any, Slot]] = []  # noqa: RUF012
    #: The places that it loaded into, and whether each was empty before.
    loaded: dict[Load, bool] = {}  # noqa: RUF012
    #: Whether using the loaded values has left them unchanged.
    is_steady: bool = True
    #: Whether the same run, made again now, would give the same result and change nothing.
    can_repeat: bool = False
    in_process: process.Changes = process.NO_CHANGES


def _place(change: Change | tuple[Any, Slot]) -> tuple[int, Slot]:
    return id(change[0]), change[1]


def _seeded_draws(positions: dict[str, random_state.Position]) -> list[str]:
    return [name for name, (_, now) in random_state.moved_since(positions).items() if now.is_seeded]


def _changes_with_use(value: object) -> bool:
    is_iterator = hasattr(type(value), "__next__")
    return is_iterator or keeps_statistics(value) or slots.generator_state(value) is not None


def _own_containers(value: object) -> set[int]:
    """Return the ids of the objects in a value, without looking inside a library's objects."""
    found, pending = set(), [value]
    while pending:
        if id(each := pending.pop()) in found or type(each) in _SCALARS:
            continue
        found.add(id(each))
        if isinstance(each, dict):
            pending += dict.values(each)
        elif type(each) in (list, tuple, Unseen):
            pending += each  # type: ignore[arg-type]
        elif is_users_class(type(each)) or type(each) is SimpleNamespace:
            pending += slots.attributes(each).values()
    return found


def _has_grown(change: Change) -> bool:
    if slots.container_type(change.holder) is None:
        return False
    if change.slot == CONTENTS:
        return len(change.new) > len(change.old)
    return change.old is slots.ABSENT


class Comparison:
    """Takes snapshots as a run begins. `finish` then says what the run changed.

    Args:
        before: The reading that the whole key was made from.
        counts: The places that may hold a count of calls.
        uses_of: Gives the uses that the code among some objects makes of them.
    """

    def __init__(
        self, before: Reading, counts: list[tuple[Any, Slot]], uses_of: Callable[[list[Any]], Uses]
    ) -> None:
        self._before, self._counts, self._uses_of = before, counts, uses_of
        self.process = process.ProcessState()
        #: The transform's snapshot under "", and one for each module that it imports as it runs.
        self.snapshots = {"": Snapshot(before)}
        for name in sorted(before.walk.by_source & sys.modules.keys()):
            self._add_module(name)
        self._of_loaded = [Snapshot(each) for each in before.loaded_values()]
        #: What the first call of the transform filled, and where the generators stood after it.
        self._first: dict[tuple[int, Slot], Any] | None = None
        self._first_positions = self.process.positions
        #: A reading of what the first call filled, if that was only plain data.
        self._first_data: Reading | None = None
        #: The digests of the tensors and arrays after the run.
        self.digests: Digests = {}
        lazy_imports.listeners.append(self._add_module)

    def close(self) -> None:
        with contextlib.suppress(ValueError):
            lazy_imports.listeners.remove(self._add_module)

    def _add_module(self, name: str) -> None:
        if name in self._before.walk.by_source and name not in self.snapshots:
            with contextlib.suppress(_core.FingerprintError):  # it then counts by its values
                self.snapshots[name] = Snapshot(of_module(name, self._before))

    def _holder_addresses(self) -> set[int]:
        return {id(each) for part in self.snapshots.values() for each in part.reading.holders}

    def _is_plain(self, change: Change) -> bool:
        writer = Writer(dict.fromkeys(self._holder_addresses(), 0))
        try:
            writer.write(change.new[:] if change.slot == CONTENTS else change.new)
        except NotPlainError:
            return False
        return not loads.refills_itself(change.holder)

    def _filled(self, changes: Iterable[Change]) -> list[Change]:
        return [
            each
            for each in changes
            if not loads.is_unfilled(each.slot, each.new)
            and (loads.is_unfilled(each.slot, each.old) or loads.refills_itself(each.holder))
        ]

    def _references(self) -> list[Change]:
        found = (each for part in self.snapshots.values() for each in part.references())
        return list({_place(each): each for each in found}.values())

    def _objects_among(self, filled: list[Change]) -> list[Change]:
        doubtful = [each for each in filled if type(each.new) not in _SCALARS]
        return [] if len(doubtful) > _MAX_LOADS else [c for c in doubtful if not self._is_plain(c)]

    def first_call_ended(self) -> Digests:
        """Snapshot what the first call has loaded, to see whether later calls change it. Return the
        digests of the weights that it has loaded."""
        filled = self._filled(self._references())
        if len(filled) > _MAX_LOADS or all(type(each.new) in _SCALARS for each in filled):
            return {}
        self._first = {_place(each): each.new for each in filled}
        self._first_positions = random_state.positions()
        earlier = self._before.walk.digests or {}
        known, objects = dict(earlier), self._objects_among(filled)
        with contextlib.suppress(_core.FingerprintError):
            values = Unseen([each.new for each in filled])
            reading = Reading(values, self._before.view, known)
            if objects:
                self._of_loaded.append(Snapshot(reading))
            else:
                self._first_data = reading
        return {at: each for at, each in known.items() if at not in earlier and is_weight(each[0])}

    def _has_stayed(self, change: Change) -> bool:
        first = (self._first or {}).get(_place(change), change.new)
        if change.slot == CONTENTS:
            return list(map(id, first)) == list(map(id, change.new))
        return first is change.new or loads.refills_itself(change.holder)

    def _register(self, changes: list[Change], origin: str) -> dict[Load, Change]:
        """Register changes as loads, and return them. Those that the key does not read, or that
        hold outputs or trained weights, are dropped."""
        made = {loads.new(each.holder, each.slot): each for each in changes}
        values = self._before.again(self.digests).walk.values if made else {}
        for load, change in list(made.items()):
            objects = values[load].objects if load in values else []
            is_output = any(map(has_graph, objects)) and not any(map(is_module, objects))
            if not objects or is_output or any(map(is_trained, objects)):
                loads.put(change.holder, change.slot, None)
                del made[load]
            elif values[load].walk.met_unreadable:
                load.origin = origin
        return made

    def _find_loads(self, origin: str) -> dict[Load, Change]:
        """Register and return the run's loads, with any flag or size that was set along with
        one."""
        filled = [each for each in self._filled(self._references()) if self._has_stayed(each)]
        if not (objects := self._objects_among(filled)):
            return {}
        modules = (each for part in self.snapshots.values() for each in part.reading.objects)
        uses = self._uses_of(list(modules))
        kept = {id(slots.get(*place)) for place in uses.only_written()}

        def is_read(change: Change) -> bool:
            return id(change.holder) not in kept and not uses.is_only_written(*change[:2])

        found = self._register(list(filter(is_read, objects)), origin)
        holders, places = {id(c.holder) for c in found.values()}, set(map(_place, objects))
        has_loaded_first = not places.isdisjoint(self._first or ())
        others = [
            each
            for each in (filled if found else ())
            if _place(each) not in places
            and (not has_loaded_first or _place(each) in (self._first or ()))
            and (
                each.slot.kind == "."
                or slots.is_namespace(each.holder)
                or id(each.holder) in holders
            )
            and is_read(each)
        ]
        return found | self._register(others[:_MAX_LOADS], origin)

    def _changes_within_loaded(self, after: Reading) -> tuple[list[str], bool]:
        """Return what a hit would lose within the loaded values, and whether they are steady."""
        outer, lost, is_steady = self._holder_addresses(), [], True
        for snapshot in self._of_loaded:
            found = snapshot.changes(snapshot.reading.again(self.digests), self.digests)
            found = [each for each in found if id(each.holder) not in outer]
            inner = set(map(_place, self._objects_among(self._filled(found))))
            if not (found := [each for each in found if _place(each) not in inner]):
                continue
            is_steady, uses = False, self._uses_of(after.all_objects())
            counts = list(map(_place, uses.counts()))
            kept = {id(slots.get(*p)) for p in uses.only_written() if _place(p) not in counts}
            own = _own_containers(snapshot.reading.value)
            own -= {id(slots.get(*place)) for place in uses.counts()}
            found = [
                each
                for each in found
                if is_weight(each.holder)
                or (id(each.holder) in own and _has_grown(each))
                or id(each.holder) in kept
                or (uses.is_only_written(*each[:2]) and _place(each) not in counts)
            ]
            holders = {id(each.holder) for each in found}
            variables = [c for c in self._filled(self._references()) if id(c.new) in holders]
            lost += self.snapshots[""].names(variables) or snapshot.names(found)
        return lost, is_steady

    def _is_restorable(self, change: Change, writer: Writer) -> bool:
        if change.slot in (GRADIENT, WRITTEN) or is_weight(change.holder):
            return False
        try:
            writer.write_change(*change)
        except NotPlainError:
            return False
        return not loads.refills_itself(change.holder)

    def _keep_as_imported(self) -> None:
        for name, snapshot in self.snapshots.items():
            changes = list(snapshot.references()) if name else []
            if changes and all(map(binds_submodule, changes)):
                lazy_imports.note_imported(name)
                self.snapshots[name] = Snapshot(of_module(name, self._before))

    def _read_after(self, origin: str) -> tuple[Reading, dict[Load, Change]]:
        self._keep_as_imported()
        with contextlib.suppress(_core.FingerprintError):  # what it has loaded may be unreadable
            after = self._before.again(self.digests)
            if after.digest == self._before.digest:
                return after, {}
        found = self._find_loads(origin)
        return self._before.again(self.digests), found

    def finish(
        self, numbers: Collection[int], origin: str, library_variables: Collection[str]
    ) -> tuple[Outcome, Reading]:
        """Return what the run changed, and a new reading of the transform.

        Args:
            numbers: The run's counts of calls and of rows.
            origin: The run's key, which identifies a loaded value that cannot be read.
            library_variables: The environment variables that libraries have set.
        """
        self.close()
        after, filled = self._read_after(origin)
        tokens = self._before.walk.tokens
        loaded = {
            load: load not in tokens and load in filled and loads.is_unfilled(*filled[load][1:3])
            for load, token in after.walk.tokens.items()
            if tokens.get(load) != token
        }
        for load in loaded:
            load.digest = after.walk.tokens[load]
        others, is_steady = self._changes_within_loaded(after)
        values = [each for load in loaded for each in after.walk.values[load].all_objects()]
        is_steady = is_steady and not any(map(_changes_with_use, values))

        writer = Writer(dict.fromkeys(self._holder_addresses(), 0))
        places = set(map(_place, filled.values()))
        data, names = [], []
        count_lines = count_files.CountLines(after.all_objects(), min(numbers))
        for name, snapshot in self.snapshots.items():
            now = snapshot.reading.again(self.digests) if name else after
            found = [c for c in snapshot.changes(now, self.digests) if _place(c) not in places]
            found = [each for each in found if not is_count_in_file(each, count_lines)]
            places.update(map(_place, found))
            others += snapshot.names(c for c in found if not self._is_restorable(c, writer))
            if not name and len(call_counts.among(found, self._counts, numbers)) == len(found):
                continue
            data += found
            names += snapshot.names(found)
        try:
            in_process = self.process.changes(library_variables)
        except NotPlainError as error:
            others.append(str(error))
        if others:
            return Outcome(others), after

        names += in_process.names()
        changed = set(map(_place, data))
        assigned = [p for p in self.snapshots[""].assigned() if _place(p) not in changed]
        can_repeat = is_steady and self._has_only_prepared(data, values, min(numbers))
        outcome = Outcome([], data, names, assigned, loaded, is_steady, can_repeat, in_process)
        return outcome, after

    def _has_only_prepared(self, data: list[Change], loaded: list[Any], calls: int) -> bool:
        """Whether the run only loaded things or set eval mode, and drew numbers only to load."""
        rest = [c for c in data if not (is_module(c.holder) and c.slot.name == "training")]
        if rest:  # only further calls can show that data is loaded, and not gathered
            first, values = self._first_data, self._first or {}
            if first is None or calls < 2 or first.again(self.digests).digest != first.digest:
                return False
            if not all(values.get(_place(each)) is each.new for each in rest):
                return False
        if (self._first is not None and calls > 1) or not any(map(is_module, loaded)):
            return not _seeded_draws(self._first_positions)
        is_torch = all(name.startswith("torch") for name in _seeded_draws(self.process.positions))
        return is_torch and not any(map(draws_at_random, (*loaded, *self._before.objects)))


def is_count_in_file(change: Change, count_lines: count_files.CountLines) -> bool:
    if change.slot != WRITTEN or change.holder.closed:
        return False
    change.holder.flush()
    return count_files.only_counts(change.holder.name, change.old, count_lines)
