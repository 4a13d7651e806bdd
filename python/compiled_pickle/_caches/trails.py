"""Keeps later calls right when a hit skips a run that changed the transform's state.

This is for the runs that `effects.py` lets a hit skip.

A vocabulary that grows with the first split is part of the second split's key. In the next process
the first split hits and the vocabulary stays empty, so the second would miss, and be computed from
the wrong state. So a run that changes its transform's fingerprint leaves the new one in a `.state`
file, and the call after it leaves a `.next` file that leads from there to its own key. A process
that hits follows those.

It cannot see the program empty a vocabulary that is empty already. So a `.next` file is followed
only by the same program at the same point, or where the cache's own hash would find that entry too.

No file leads to another transform that reads the state. Its call empties the `.state` files, and
those runs are made again.
"""

import dataclasses
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType

from .. import _core
from .._fingerprint.walks import Walk
from . import notes
from .changes import Changes
from .effects import attempt

_MAX_TRAILS = 256
_DIGEST = re.compile(r"[0-9a-f]{16,32}")


@dataclasses.dataclass(eq=False)
class Trail:
    """The fingerprints of one transform."""

    transform: object
    first: str
    actual: str
    due: str  # had no run been skipped
    #: Whether a skipped run would have changed more than what is harmless.
    lacks_changes: bool = False
    #: Whether its own later calls can follow it. They cannot if only the arguments changed.
    can_be_followed: bool = True
    changes: Changes = dataclasses.field(default_factory=Changes)
    files: list[Path] = dataclasses.field(default_factory=list)  # of the runs that made those

    def claim(self) -> None:
        """Have its runs made again in each process."""
        while self.files:
            notes.write(self.files.pop(), "")


#: Oldest first.
trails: list[Trail] = []
_calls = itertools.count()


def _read(path: Path) -> str | None:
    """None if there is no such file, and "" if it holds no digest."""
    text = notes.read(path)
    return text if text is None or _DIGEST.fullmatch(text) else ""


def _digest(value: object) -> str:
    return str(_core.fingerprint(value, True, Walk(ignore=(), warns=False)))


def _calling_code() -> list[object]:
    frame: FrameType | None = sys._getframe()
    codes: list[object] = []
    while frame is not None:
        codes.append(frame.f_code)
        frame = frame.f_back
    return codes


class Step:
    """One call's place on its transform's trail.

    Args:
        transform: The same object for each call of the transform.
        folder: Where this package keeps its own files in the cache.
        state: Returns the transform's present fingerprint.
    """

    def __init__(self, transform: object, folder: Path, state: Callable[[], str]) -> None:
        self._transform, self._folder, self._state = transform, folder, state
        self._number = next(_calls)
        self._before: str | None = None
        self._after = ""
        own = (trail for trail in reversed(trails) if trail.transform == transform)
        self.trail = next((trail for trail in own if trail.actual == self.state_before()), None)

    def state_before(self) -> str:
        self._before = self._before or self._state()
        return self._before

    def others(self) -> list[Trail]:
        """The trails whose runs this call would not find skipped in the same way."""

        def is_own(trail: Trail) -> bool:
            is_reset = trail.transform == self._transform and trail.first == self._before
            return trail.can_be_followed and (trail is self.trail or is_reset)

        return [trail for trail in trails if trail.files and not is_own(trail)]

    def _links(self, rest: str, own_hash: Callable[[], str | None]) -> Iterator[Path]:
        assert self.trail is not None
        call = self.trail.due, rest
        yield self._folder / f"{_digest((call, _calling_code(), sys.argv, self._number))}.next"
        if (seen := attempt(own_hash)) is not None:
            yield self._folder / f"{_digest((call, seen))}.next"

    def follow(
        self, key: str, rest: Callable[[], str], own_hash: Callable[[], str | None]
    ) -> str | None:
        """Return the key that this call had when no run before it was skipped, if it has another.

        Args:
            key: Its key now.
            rest: Returns a digest of all that the key depends on but the transform.
            own_hash: Returns the cache's own hash of the transform.
        """
        trail = self.trail
        if trail is None or trail.first == trail.due:
            return None
        for link in self._links(rest(), own_hash):
            if trail.due == trail.actual:
                notes.write(link, key)
            elif due := _read(link):
                return due
        return None

    def _file(self, key: str) -> Path:
        return self._folder / f"{key}.state"

    def state_after(self, key: str) -> str | None:
        """That of the run with this key. None if it changed nothing, and "" if it must be made."""
        return _read(self._file(key))

    def _advance(self, actual: str, due: str) -> Trail:
        trail = self.trail or Trail(self._transform, self.state_before(), actual, due)
        trail.actual, trail.due = actual, due
        trails[:] = [*(each for each in trails[1 - _MAX_TRAILS :] if each is not trail), trail]
        return trail

    def skipped(self, key: str, *, is_lasting: bool) -> None:
        if (due := self.state_after(key)) or is_lasting:
            before = self.state_before()
            due = due or (self.trail.due if self.trail else before)
            self._advance(before, due).lacks_changes |= is_lasting

    def has_moved(self) -> bool:
        """Call this once the run has ended."""
        self._after = attempt(self._state) or ""
        return self._after != self._before

    def ran(self, key: str, *, is_of_note: bool) -> Trail | None:
        """Call this after `has_moved`. Return the trail, if the run did what others may need."""
        if self._after == self._before:
            self._file(key).unlink(missing_ok=True)
            if not is_of_note:
                return None
        else:
            notes.write(self._file(key), self._after)
        trail = self._advance(self._after, self._after)
        trail.files.append(self._file(key))
        return trail
