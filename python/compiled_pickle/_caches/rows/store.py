"""The folder of all stored calls: what is in it, and how it is kept within its size."""

import contextlib
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .. import records
from . import files

_PREFIX = "rows-"
#: Other jobs add to the folder too, so a writer measures it again after this share of the limit.
_SHARE_BETWEEN_SCANS = 64


def default_cache() -> str:
    """Return Datasets' cache folder, without the seconds that importing Datasets takes."""
    if (config := sys.modules.get("datasets.config")) is not None:
        return os.path.abspath(os.path.expanduser(config.HF_DATASETS_CACHE))
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.environ.get("HF_HOME", os.path.join(caches, "huggingface"))
    cache = os.environ.get("HF_DATASETS_CACHE", os.path.join(home, "datasets"))
    return os.path.abspath(os.path.expanduser(cache))


def folder_of(cache: str, key: str) -> Path:
    return records.own_folder(cache) / f"{_PREFIX}{key}"


class Entry(NamedTuple):
    last_use: float
    path: Path
    size: int


def entries(cache: str) -> list[Entry]:
    """The least recently used come first."""
    found = []
    for path in records.own_folder(cache).glob(f"{_PREFIX}*/*{files.SUFFIX}"):
        with contextlib.suppress(OSError):  # another job has removed it
            status = path.stat()
            found.append(Entry(status.st_mtime, path, status.st_size))
    return sorted(found)


def prune(
    cache: str, *, max_size: float, max_age: float = float("inf"), is_dry: bool = False
) -> tuple[list[Entry], int]:
    """Return what was removed, and the size that is left. What a job is using stays."""
    found, removed, now = entries(cache), [], time.time()
    size = sum(each.size for each in found)
    for each in found:
        is_due = size > max_size or now - each.last_use >= max_age
        if is_due and files.remove_if_unused(each.path, is_dry=is_dry):
            removed.append(each)
            size -= each.size
    for folder in () if is_dry else {each.path.parent for each in removed}:
        with contextlib.suppress(OSError):
            folder.rmdir()
    return removed, size


class NoRoomError(OSError):
    pass


class Writer:
    """Appends to one new file, which it makes at the first write. Raises OSError."""

    def __init__(self, path: Path, max_size: int, first: Sequence[Any]) -> None:
        self.path, self._max_size, self._first = path, max_size, first
        self._cache = str(path.parents[2])
        self._file: Any = None
        self._room = self._size = 0

    def _make_room(self, size: int) -> None:
        if self._size + size <= self._max_size:
            used = prune(self._cache, max_size=self._max_size - size)[1]
            most = max(size, self._max_size // _SHARE_BETWEEN_SCANS)
            self._room = min(self._max_size - used, most)
        if size > self._room:
            raise NoRoomError("row_cache_size is used up")

    def write(self, pieces: Sequence[Any]) -> None:
        pieces = pieces if self._file else [*self._first, *pieces]
        if (size := sum(map(len, pieces))) > self._room:
            self._make_room(size)
        if self._file is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("x+b")
            files.lock(self._file.fileno(), is_shared=True)
        self._room, self._size = self._room - size, self._size + size
        self._file.writelines(pieces)
        self._file.flush()

    def close(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                self._file.close()

    def discard(self) -> None:
        self.close()
        records.discard([self.path])


def remove_run(folder: Path, run: str) -> None:
    records.discard(list(folder.glob(f"{run}-*{files.SUFFIX}")))
