"""Tells, between two calls of a transform, whether it is still as it was.

A call may be stored, or skipped, only while it leaves the program unchanged. This is asked often,
so weights are judged by their version counters and not read.
"""

import functools
import sys
from collections.abc import Collection
from typing import Any, NamedTuple

import xxhash

from ..._fingerprint import plans
from ..._fingerprint.torch_rules.modes import is_weight
from ..._fingerprint.torch_rules.tensors import version_of
from ..._fingerprint.walks import reached_by
from ..._inputs import count_files, random_state
from .. import process_groups
from ..state import call_counts, slots
from ..state.comparison import is_count_in_file
from ..state.plain_data import NotPlainError
from ..state.process import ProcessState
from ..state.readings import Digests, Reading, View, of_module
from ..state.slots import CONTENTS
from ..state.snapshots import Change, Snapshot
from ..state.uses import may_count
from ..transforms import Transform, without_counts


class StateChangedError(Exception):
    """Its message follows "since"."""


class Start(NamedTuple):
    """How the first call has left the transform."""

    #: Tells that state from any other. Empty if it is the one that the transform's key names.
    state: str
    #: False if it has only imported modules, set variables or switched a mode.
    has_loaded: bool


def _collectives() -> int:
    return process_groups.collectives() if process_groups.is_running() else 0


def _copy(value: Any) -> Any:
    return value.copy() if type(value) is list else value


class StateCheck:
    """`of_libraries` is kept up with the environment variables that libraries have set."""

    def __init__(self, transform: Transform, of_libraries: Collection[str]) -> None:
        self._transform, self._of_libraries = transform, of_libraries
        #: The weights' versions, and what stands for their digests.
        self._versions: list[tuple[Any, int]] = []
        self._weights: Digests = {}
        self._collectives = _collectives()
        self._note_weights(reached_by(transform.value), {})
        view = View(follows_loads=False, warns=False, plan_for=functools.cache(plans.plan_for))
        self._reading = transform.read(view, self._weights.copy())
        counts = self._find_counts()
        self._counts = [(*place, _copy(slots.get(*place))) for place in counts]
        if counts:
            self._reading = self._reading.again(self._weights.copy(), counts=without_counts(counts))
        self._begin()

    def _find_counts(self) -> list[tuple[Any, slots.Slot]]:
        reading = self._reading
        if not may_count(reading.functions):
            return []
        return self._transform.uses_of(reading.objects).counts()

    def _note_weights(self, objects: list[Any], digests: Digests) -> None:
        for weight in filter(is_weight, objects):
            if id(weight) not in self._weights:
                self._weights[id(weight)] = digests.get(id(weight), (weight, b""))
                self._versions.append((weight, version_of(weight)))

    def _modules(self) -> list[str]:
        """Those that it imports only when it runs."""
        return sorted(self._reading.walk.by_source & sys.modules.keys())

    def _begin(self) -> None:
        readings = [self._reading, *(of_module(name, self._reading) for name in self._modules())]
        self._snapshots, self._process = list(map(Snapshot, readings)), ProcessState()

    @property
    def objects(self) -> list[Any]:
        return [each for part in self._snapshots for each in part.reading.objects]

    @property
    def is_readable(self) -> bool:
        return not any(part.reading.walk.met_unreadable for part in self._snapshots)

    def _check_lasting(self, numbers: Collection[int]) -> None:
        if _collectives() != self._collectives:
            raise StateChangedError("it reaches a process group")
        if any(version_of(weight) != version for weight, version in self._versions):
            raise StateChangedError("it changes weights")
        for holder, slot, old in self._counts:
            new = slots.get(holder, slot)
            change = Change(holder, CONTENTS if type(new) is list else slot, old, new)
            if new != old and call_counts.growth(change) not in numbers:
                raise StateChangedError(f"it changes {slot.name}")

    def _changed(self, numbers: Collection[int]) -> tuple[list[str], Reading]:
        """Return the names of what has changed, and a new reading of the transform."""
        counted = {(id(holder), slot) for holder, slot, _ in self._counts}
        counted |= {(id(slots.get(holder, slot)), CONTENTS) for holder, slot, _ in self._counts}
        try:
            names = self._process.changed_settings(self._of_libraries).names()
        except NotPlainError as error:
            raise StateChangedError(f"it changes {error}") from None
        names += ["the modules that are imported"] * (len(self._modules()) >= len(self._snapshots))
        marks = count_files.CountLines(self.objects, min(numbers))
        digests = self._weights.copy()
        readings = [part.reading.again(digests) for part in self._snapshots]
        for snapshot, now in zip(self._snapshots, readings, strict=True):
            found = [c for c in snapshot.changes(now, digests) if (id(c[0]), c[1]) not in counted]
            others = [each for each in found if not is_count_in_file(each, marks)]
            names += snapshot.names(others)
            if not others and now.digest != snapshot.reading.digest:
                names.append("its state")
        return names, readings[0]

    def _check_draws(self) -> None:
        if random_state.moved_since(self._process.positions):
            raise StateChangedError("it draws random numbers")

    def check(self, numbers: Collection[int]) -> None:
        """Raises StateChangedError. `numbers` holds the counts of calls and of rows so far."""
        self._check_lasting(numbers)
        self._check_draws()
        if names := self._changed(numbers)[0]:
            raise StateChangedError(f"it changes {names[0]}")

    def after_first_call(self, numbers: Collection[int]) -> Start:
        """The first call may load or prepare things, as every run makes it."""
        self._check_lasting(numbers)
        names, reading = self._changed(numbers)
        if not names:
            self._check_draws()
            return Start("", has_loaded=False)
        before = [part.reading.digest for part in self._snapshots]
        variables = self._process.changed_settings(self._of_libraries).variables
        self._reading = reading
        self._begin()
        self._note_weights(self.objects, reading.walk.digests or {})
        after = [part.reading.digest for part in self._snapshots]
        state = xxhash.xxh3_128_hexdigest(ascii([after, variables]).encode())
        is_same = after == before and not variables
        return Start("" if is_same else state, has_loaded=after[: len(before)] != before)
