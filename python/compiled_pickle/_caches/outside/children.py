"""Passes on what a run's forked children do, such as the workers of a `DataLoader`.

A pool may kill its workers at any time, so each writes an event down as it happens.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from ... import _outside
from ..._fingerprint.origins import Origin, file_origin
from . import limits
from .inputs import working_folder

#: The events whose subject is a path or a name.
_PASSED = frozenset(
    getattr(_outside, name)
    for name in (
        *("READ", "PROBE", "LIST", "FOLLOW_LINK", "CONNECT", "READ_VARIABLE"),
        *("WRITE", "APPEND", "UPDATE", "UPDATE_TREE", "MAKE_FOLDER"),
    )
)


class Event(NamedTuple):
    kind: int
    # Of the subject as a path, when the child met it.
    path_type: int
    stamp: bytes
    subject: bytes


class Relay:
    """Made in the parent before its first fork. `folder` is where the run began."""

    def __init__(self, folder: bytes) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - see `close`
        self._status = os.fstat(self._file.fileno())
        self._folder = folder
        self._sent: set[tuple[int, bytes]] = set()

    def _send(self, kind: int, subject: Any, _: bool) -> None:
        if kind == _outside.EXECUTE and file_origin(subject.co_filename) <= Origin.USER:
            if os.path.isfile(subject.co_filename):
                self._send(_outside.READ, os.fsencode(subject.co_filename), False)
        elif kind == _outside.FAILURE or len(self._sent) > limits.MAX_PATHS:
            self._write(_outside.FAILURE, b"/")
        elif kind in _PASSED:
            self._write(kind, subject)

    def _write(self, kind: int, subject: bytes) -> None:
        if (kind, subject) in self._sent:
            return
        self._sent.add((kind, subject))
        path_type, stamp, _ = _outside.stamp(subject)
        with contextlib.suppress(OSError, ValueError):
            # A child may have closed the descriptor, and opened another file under its number.
            if os.path.samestat(os.fstat(self._file.fileno()), self._status):
                # The processes share one offset, which each write moves in one step.
                self._file.write(
                    b"%d %d %b %b\0" % (kind, path_type, stamp.hex().encode(), subject)
                )

    def start(self) -> None:
        """Call this in the child."""
        folder = self._folder if working_folder() == self._folder else b""
        _outside.set_watched(({}, {}, {}, set(), set(), {}, folder, 0, self._send), True)

    def close(self) -> Iterator[Event]:
        """Yield the events of all the children."""
        with self._file:
            number = self._file.fileno()
            entries = os.pread(number, os.fstat(number).st_size, 0).split(b"\0")[:-1]
        for kind, path_type, stamp, subject in (entry.split(b" ", 3) for entry in entries):
            yield Event(int(kind), int(path_type), bytes.fromhex(stamp.decode()), subject)
