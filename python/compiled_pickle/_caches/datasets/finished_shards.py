"""The records of a run's finished shards, which let the next run go on if this one is cut short."""

import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from xxhash import xxh3_128_digest as digest

from .. import records
from ..records import Record


def _host() -> str:
    """Identify the machine and PID namespace, within which process ids can be compared."""
    with contextlib.suppress(OSError):
        return digest(f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}".encode()).hex()
    return digest(socket.gethostname().encode()).hex()


def describe(file: str) -> dict[str, str]:
    """Return the `shard` field of the record for a file that this process's run has written."""
    return {"file": os.path.basename(file), "host": _host(), "pid": str(os.getpid())}


def _has_ended(shard: dict[str, str], is_idle: bool) -> bool:
    """Whether the run that wrote this shard is known to need it no more."""
    if shard.get("host") != _host() or not shard.get("pid", "").isdigit():
        return False
    if int(shard["pid"]) == os.getpid():
        return is_idle
    try:
        os.kill(int(shard["pid"]), 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False


class Shards:
    """The shard records in `folder`, which belongs to one transform on one input."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        #: The shards to remove once the whole result is stored.
        self._obsolete: list[tuple[Path, Record]] = []

    def add(self, record: Record) -> None:
        path = self._folder / f"{record.shard['file']}{records.SHARD}"
        self._obsolete.append((path, record))
        with contextlib.suppress(OSError):
            records.save(record, path)

    def of_earlier_runs(self, *, is_idle: bool) -> Iterator[Record]:
        """Yield earlier runs' shards. `is_idle` says that this process has no other run going."""
        for path in records.newest_first(self._folder, records.SHARD):
            if (record := records.load(path)) is not None and "file" in record.shard:
                if _has_ended(record.shard, is_idle):
                    self._obsolete.append((path, record))
                yield record

    def remove(self) -> None:
        for path, record in self._obsolete:
            records.remove(path)
            if record.shard["file"].startswith(f"cache-{record.key}"):
                records.remove(path.parents[2] / record.shard["file"])
        if self._obsolete:
            with contextlib.suppress(OSError):
                self._folder.rmdir()
                self._folder.parent.rmdir()
