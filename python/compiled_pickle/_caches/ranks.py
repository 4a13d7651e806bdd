"""Gives each rank of a distributed job the rows that an earlier rank has made.

Under `main_process_first`, one rank makes a call while the others wait at a barrier. So a rank that
has been through more collectives than the one that made the same call is meant to load its result,
whatever its own seed, device and variables. Ranks that make a call side by side share nothing more
than any two processes do. They tell each other through small files in the cache, since the job's
own store ends with the first rank.
"""

import contextlib
import json
import os
import time
from collections import Counter
from pathlib import Path

from .._files import replacing
from .._inputs import IMPORT_TIME
from . import process_groups, records
from .transforms import Cache

_DAY = 24 * 3600

#: By key, how often this process has made the call.
_calls = Counter[str]()


class RankHandoff:
    """Passes one call's record from the first rank to the rest. All have the same `key`."""

    def __init__(self, cache: Cache, key: str) -> None:
        self._collectives = process_groups.collectives()
        name = cache.key(key, _calls[key], *map(os.environ.get, ("MASTER_ADDR", "MASTER_PORT")))
        _calls[key] += 1
        self._folder = records.own_folder(str(cache.folder))
        self._path = self._folder / "ranks" / name

    def earlier_record(self) -> Path | None:
        """Return the record that an earlier rank of this job has published, if there is one."""
        with contextlib.suppress(OSError, ValueError):
            collectives, written, record = json.loads(self._path.read_bytes())
            if collectives < self._collectives and written > IMPORT_TIME:
                return self._folder / record
        return None

    def publish(self, record: Path) -> None:
        note = self._collectives, time.time(), str(record.relative_to(self._folder))
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self._path) as file:
                file.write(json.dumps(note).encode())
            for path in self._path.parent.iterdir():
                if path.stat().st_mtime < time.time() - _DAY:
                    records.remove(path)
