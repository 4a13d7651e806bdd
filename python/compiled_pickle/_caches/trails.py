"""Keeps later calls right when a hit skips a run that changed the transform's state.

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
from typing import Any

from .. import _core
from .._files import replacing
from .._fingerprint.unreadable import is_refusal
from .._fingerprint.walks import Walk
from .changes import Changes, Snapshot

_MAX_TRAILS = 64
_DIGEST = re.compile(r"[0-9a-f]{16,32}")


@dataclasses.dataclass
class _Trail:
    """The fingerprints of one transform."""

    first: str
    actual: str
    due: str  # had no run been skipped
    changes: Changes = dataclasses.field(default_factory=Changes)
    files: list[Path] = dataclasses.field(default_factory=list)  # of the runs that made those


#: By what tells one transform from another, oldest first.
_trails: dict[object, _Trail] = {}
_calls = itertools.count()


def _read(path: Path) -> str | None:
    """None if there is no such file, and "" if it holds no digest."""
    try:
        text = path.read_text("ascii", "replace")
    except OSError:
        return None
    return text if _DIGEST.fullmatch(text) else ""


def _write(path: Path, text: str) -> None:
    if _read(path) != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(text.encode())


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
        self._snapshot: Snapshot | None = None
        self._trail: _Trail | None = None
        if (trail := _trails.get(transform)) is not None and trail.actual == self._state_before():
            self._trail = trail

    def _state_before(self) -> str:
        self._before = self._before or self._state()
        return self._before

    @property
    def is_behind(self) -> bool:
        """Whether the state lacks what a skipped run would have added."""
        return self._trail is not None and self._trail.due != self._trail.actual

    def claim_state(self, reached: list[Any]) -> None:
        """Have the runs of other transforms made again, if this one reads what they changed."""
        for transform, trail in list(_trails.items()):
            is_own = trail is self._trail or (
                transform == self._transform and trail.first == self._before
            )
            if not is_own and trail.files and trail.changes.are_among(reached):
                while trail.files:
                    _write(trail.files.pop(), "")

    def _links(self, rest: Callable[[], str], own_hash: Callable[[], str]) -> Iterator[Path]:
        assert self._trail is not None
        call = self._trail.due, rest()
        yield self._folder / f"{_digest((call, _calling_code(), sys.argv, self._number))}.next"
        try:
            seen = own_hash()
        except Exception as error:
            is_refusal(error, False)
        else:
            yield self._folder / f"{_digest((call, seen))}.next"

    def follow(self, key: str, rest: Callable[[], str], own_hash: Callable[[], str]) -> str | None:
        """Return the key that this call had when no run before it was skipped, if it has another.

        Args:
            key: Its key now.
            rest: Returns a digest of all that the key depends on but the transform.
            own_hash: Returns the cache's own hash of the transform.
        """
        for link in self._links(rest, own_hash) if self._trail is not None else ():
            if not self.is_behind:
                _write(link, key)
            elif due := _read(link):
                return due
        return None

    def _file(self, key: str) -> Path:
        return self._folder / f"{key}.state"

    def may_skip(self, key: str) -> bool:
        """Whether the run whose result has this key need not be made again."""
        return _read(self._file(key)) != ""

    def _advance(self, actual: str, due: str) -> _Trail:
        trail = self._trail or _Trail(self._state_before(), actual, due)
        trail.actual, trail.due = actual, due
        _trails.pop(self._transform, None)
        if len(_trails) >= _MAX_TRAILS:
            del _trails[next(iter(_trails))]
        _trails[self._transform] = trail
        return trail

    def skipped(self, key: str) -> None:
        if due := _read(self._file(key)):
            self._advance(self._state_before(), due)

    def begin(self, reached: list[Any]) -> None:
        self._state_before()
        self._snapshot = Snapshot(reached)

    def ran(self, key: str) -> None:
        snapshot, self._snapshot = self._snapshot, None
        if snapshot is not None and (after := self._state()) != self._before:
            trail = self._advance(after, after)
            snapshot.compare(trail.changes)
            trail.files.append(self._file(key))
            _write(self._file(key), after)
        else:
            self._file(key).unlink(missing_ok=True)
