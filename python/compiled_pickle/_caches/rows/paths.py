"""Tells which paths each call reads. What they hold is left to the run's own watch."""

import os
from typing import Any

from ... import _outside
from ..._inputs import programs

_READS = frozenset({_outside.READ, _outside.PROBE, _outside.LIST, _outside.FOLLOW_LINK})


class Paths:
    """It listens while it is entered, which must be while a watch from `folder` is on."""

    def __init__(self, folder: bytes) -> None:
        self._folder = folder
        self._found: set[bytes] = set()
        self._log: Any = ({}, {}, {}, set(), self._found, {}, folder, -1, self._note)
        self._position = 0

    def __enter__(self) -> "Paths":
        self.skip()
        _outside.set_watched(self._log, True)
        return self

    def __exit__(self, *_: object) -> None:
        _outside.set_watched(self._log, False)

    def _note(self, event: int, subject: Any, _: bool) -> None:
        if event in _READS:
            self._found.add(subject)
        elif event == _outside.RUN_PROGRAM:
            self._found.update(path for _, path in programs.events_of(subject))

    def take(self) -> tuple[bytes, ...]:
        """Return the paths that were read since the last time."""
        if (position := _outside.watch_journal(0)) > self._position:
            for event, folder, name, *_ in _outside.read_journal(self._position)[0]:
                if event in _READS or event == _outside.RUN_PROGRAM:
                    self._found.add(name if folder == self._folder else os.path.join(folder, name))
        found, self._position = tuple(self._found), position
        self._found.clear()
        return found

    def skip(self) -> None:
        """Forget what has been read so far."""
        self._found.clear()
        self._position = _outside.watch_journal(0)
