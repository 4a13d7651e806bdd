"""Gives each rank of a distributed job the rows that an earlier rank has made.

Under `main_process_first`, one rank makes a call while the others wait at a barrier. So a rank that
has been through more collectives than the one that made the same call is meant to load its result,
whatever its own seed, device and variables. Ranks that make a call side by side share nothing more
than any two processes do. They tell each other through the job's own store.
"""

import json
import os
import socket
from collections import Counter
from pathlib import Path

from .._torch import distributed

#: By key, how often this process has made the call.
_calls = Counter[str]()
_ABSENT = "absent"
_is_fork_of_rank = False


def _note_fork() -> None:
    """The connection to the store is the parent's."""
    global _is_fork_of_rank
    _is_fork_of_rank = distributed.is_running()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def are_several() -> bool:
    return not _is_fork_of_rank and distributed.is_running()


class Turn:
    """This rank's turn at one call. `key` is the same on every rank."""

    def __init__(self, key: str) -> None:
        self._store, self._collectives = distributed.store(), distributed.collectives()
        name = f"compiled_pickle/{key}/{_calls[key]}"
        _calls[key] += 1
        self._names = f"{name}/{socket.gethostname()}", name

    def earlier_records(self) -> list[Path]:
        """Return those of the ranks that went first, on this host and on any."""
        # `get` would wait for a name that is missing, and this returns what it was given.
        notes = (self._store.compare_set(name, _ABSENT, "") for name in self._names)
        found = (json.loads(note) for note in notes if note not in (b"", _ABSENT.encode()))
        return [Path(path) for collectives, path in found if collectives < self._collectives]

    def publish(self, record: Path) -> None:
        for name in self._names:
            self._store.set(name, json.dumps([self._collectives, str(record)]))
