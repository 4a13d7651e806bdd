"""Digests files in batches when a run reads very many, such as one for each row.

Small local files are quickest on the thread that has just read them. Where they are slow to read
again, as on a network's file system, another thread takes over.
"""

import functools
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic

from .. import _outside
from . import digests, limits, memory_maps
from .inputs import Ignored, Inputs
from .path_kinds import PathKind, PathSorter

_MAX_UNBATCHED = 100
_SLOW_SECONDS_A_FILE = 50e-6


class BackgroundDigests:
    def __init__(self, sorter: PathSorter, ignored: Ignored, base: bytes, started: int) -> None:
        self._sorter, self._ignored, self._base, self._started = sorter, ignored, base, started
        # The C hook fills these two: all paths, and the latest ones with their times of reading.
        self.paths: set[bytes] = set()
        self.batch: dict[bytes, int] = {}
        #: The small files that have not changed since before the run.
        self.inputs: Inputs = {}
        #: The other paths, with the time at which each was read.
        self._others: dict[bytes, int] = {}
        #: The stamps that paths had as they were read, where those are known.
        self._stamps: dict[bytes, bytes | None] = {}
        self._pool: ThreadPoolExecutor | None = None
        self._jobs: list[Future[None]] = []
        self._is_slow, self._digesting = False, threading.RLock()
        self._mapped = functools.cache(memory_maps.inodes)
        self._process = os.getpid()

    def _digest(self, batch: dict[bytes, int]) -> None:
        for path in self._ignored.among(batch):
            del batch[path]
        for path, kind in self._sorter.not_plain(tuple(batch)).items():
            time = batch.pop(path)
            if kind is not PathKind.NOISE:
                self._others[path] = time
        mapped, began = self._mapped(), monotonic()
        left = _outside.digest_batch(tuple(batch), self.inputs, self._base, self._started, mapped)
        self._is_slow = monotonic() - began > _SLOW_SECONDS_A_FILE * len(batch)
        self._others.update((path, batch[path]) for path in left)

    def emptied(self) -> "BackgroundDigests":
        """Return one for the same run that has no files yet."""
        fresh = BackgroundDigests(self._sorter, self._ignored, self._base, self._started)
        fresh._mapped, fresh._is_slow = self._mapped, self._is_slow
        return fresh

    def add(self, path: bytes, time: int, stamp: bytes | None) -> None:
        """Note a file that native code or another process has read."""
        if path not in self.paths:
            self.paths.add(path)
            self._stamps[path] = stamp
            (self.batch if len(self.paths) > _MAX_UNBATCHED else self._others)[path] = time

    def time_of(self, path: bytes) -> int | None:
        """Return when a file was read, unless it is already among `inputs`."""
        return self._others.get(path)

    def __len__(self) -> int:
        return len(self.inputs) + len(self._others)

    def hand_over(self, batch: dict[bytes, int], *, is_wanted: bool) -> None:
        if len(self.paths) > limits.MAX_PATHS:
            self.paths.clear()
        if not is_wanted or os.getpid() != self._process:  # a fork's copy is never read
            return
        with self._digesting:
            if self._is_slow:
                self._pool = self._pool or ThreadPoolExecutor(1, "compiled_pickle")
                self._jobs.append(self._pool.submit(self._digest, batch))
            else:
                self._digest(batch)

    def discard(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
        for table in (self._jobs, self.batch, self.inputs, self._others):
            table.clear()

    def finish(self, reads: dict[bytes, bytes], probes: dict[bytes, int]) -> None:
        """Wait for the thread, and add the paths that it did not digest to `reads` or `probes`."""
        with self._digesting:
            if self._pool is not None:
                self._pool.shutdown()
        for job in self._jobs:
            job.result()
        if self.batch:
            self._digest(self.batch.copy())
        for path, time in self._others.items():
            path_type, stamp, _ = _outside.stamp(os.path.join(self._base, path))
            if path_type == _outside.PATH_FILE:
                then = self._stamps.get(path)
                is_as_read = then == stamp if then else digests.change_time_in(stamp) <= time
                reads.setdefault(path, stamp if is_as_read else digests.NO_STAMP)
            else:
                probes.setdefault(path, path_type)
