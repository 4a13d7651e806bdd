"""Tells, between two calls of a transform, whether it is still as it was.

A call may be stored, or skipped, only while it leaves the program unchanged. Before each write,
`check` judges weights by their version counters and the rest by its outline. Before a call is
skipped, and at the end, `check_all` reads everything.
"""

import functools
import sys
from collections.abc import Collection
from typing import Any, NamedTuple

import xxhash

from ... import _core
from ..._fingerprint import plans
from ..._fingerprint.torch_rules.modes import is_weight
from ..._fingerprint.torch_rules.tensors import version_of
from ..._fingerprint.walks import Walk, reached_by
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
from .outlines import Outline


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


def _bytes_in(digests: Digests) -> dict[int, bytes]:
    return {address: digest for address, (_, digest) in digests.items()}


class StateCheck:
    """`of_libraries` is kept up with the environment variables that libraries have set."""

    def __init__(self, transform: Transform, of_libraries: Collection[str]) -> None:
        self._transform, self._of_libraries = transform, of_libraries
        #: The weights' versions, and what stands for their digests.
        self._versions: list[tuple[Any, int]] = []
        self._weights: Digests = {}
        #: The weights' true digests, once `read_weights` has asked for them.
        self._contents: Digests | None = None
        self._outline: Outline | None = None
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

    def _hashed(self, known: Digests) -> Digests:
        walk = Walk(ignore=(), warns=False)
        walk.digests = known
        _core.fingerprint([weight for weight, _ in self._versions], True, walk)
        return {address: each for address, each in known.items() if address in self._weights}

    def read_weights(self) -> None:
        """Let `check_all` see a write that leaves a weight's version, as through `.data`."""
        loaded = {address: each for address, each in self._weights.items() if each[1]}
        self._contents = self._hashed(loaded | (self._contents or {}))

    def _modules(self) -> list[str]:
        """Those that it imports only when it runs."""
        return sorted(self._reading.walk.by_source & sys.modules.keys())

    def _begin(self) -> None:
        readings = [self._reading, *(of_module(name, self._reading) for name in self._modules())]
        self._snapshots, self._process = list(map(Snapshot, readings)), ProcessState()
        self.objects = [each for reading in readings for each in reading.objects]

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

    def _changed(self, numbers: Collection[int], *, reads: bool) -> tuple[list[str], Reading]:
        """Return the names of what has changed, and its reading, which is new if `reads`."""
        counted = {(id(holder), slot) for holder, slot, _ in self._counts}
        counted |= {(id(slots.get(holder, slot)), CONTENTS) for holder, slot, _ in self._counts}
        try:
            names = self._process.changed_settings(self._of_libraries).names()
        except NotPlainError as error:
            raise StateChangedError(f"it changes {error}") from None
        names += ["the modules that are imported"] * (len(self._modules()) >= len(self._snapshots))
        marks = count_files.CountLines(self.objects, min(numbers))
        digests = self._weights.copy() if reads else {}
        readings = [x.reading.again(digests) if reads else x.reading for x in self._snapshots]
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

    def _check(self, numbers: Collection[int], *, reads: bool) -> None:
        self._check_lasting(numbers)
        self._check_draws()
        if names := self._changed(numbers, reads=reads)[0]:
            raise StateChangedError(f"it changes {names[0]}")

    def check(self, numbers: Collection[int]) -> None:
        """Raises StateChangedError. `numbers` holds the counts of calls and of rows so far."""
        if self._outline is not None and not self._outline.holds():
            self._outline = None
        self._check(numbers, reads=self._outline is None)

    def check_all(self, numbers: Collection[int]) -> None:
        self._check(numbers, reads=True)
        if self._contents is not None and _bytes_in(self._hashed({})) != _bytes_in(self._contents):
            raise StateChangedError("it changes weights")

    def _begin_again(self, reading: Reading) -> Start:
        before = [part.reading.digest for part in self._snapshots]
        variables = self._process.changed_settings(self._of_libraries).variables
        self._reading = reading
        self._begin()
        self._note_weights(self.objects, reading.walk.digests or {})
        after = [part.reading.digest for part in self._snapshots]
        state = xxhash.xxh3_128_hexdigest(ascii([after, variables]).encode())
        is_same = after == before and not variables
        return Start("" if is_same else state, has_loaded=after[: len(before)] != before)

    def after_first_call(self, numbers: Collection[int], loaded: Digests) -> Start:
        """The first call may load or prepare things, as every run makes it. The weights in `loaded`
        need not be read again."""
        self._check_lasting(numbers)
        self._note_weights([weight for weight, _ in loaded.values()], loaded)
        names, reading = self._changed(numbers, reads=True)
        if not names:
            self._check_draws()
        start = self._begin_again(reading) if names else Start("", has_loaded=False)
        if self._contents is not None:
            self.read_weights()
        self._outline = Outline([part.reading for part in self._snapshots], self._weights)
        return start
