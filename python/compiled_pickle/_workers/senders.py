"""What the parent does for the jobs of one pool."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import multiprocess.util

from .._fingerprint.unreadable import is_refusal
from . import buffers, build_locks, jobs
from .inheritance import Inheritance
from .job_pickles import Packer
from .jobs import JobHeader, Message
from .ram_files import RamFiles
from .spans import LARGE, Regions
from .transfers import Placer

Original = Callable[..., Any]


class _Deferred:
    """Packs a job only when the pool pickles it, so that one job at a time is in memory."""

    def __init__(self, reduce: Callable[..., tuple[Any, ...]], *arguments: Any) -> None:
        self._reduce, self._arguments = reduce, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduce(*self._arguments)


class Sender:
    def __init__(self, pool: Any, inheritance: Inheritance | None) -> None:
        self.pool, self._inheritance = pool, inheritance
        self._files = RamFiles()
        self._packer: Packer | None = None
        #: The pool packs on a thread of its own, which may still be at it when the call ends.
        self._packing = threading.Lock()
        self._thread: int | None = None

    def _reduce(self, header: JobHeader, job: jobs.Job, own: dict[str, Any]) -> tuple[Any, ...]:
        with self._packing:
            if self._packer is not None:
                try:
                    return jobs.receive, (header, self._packer.pack(own))
                except Exception:  # an ordinary pickle either works, or raises the pool's own error
                    build_locks.mark_begun(header.number, header.lock_file.descriptor)
        return jobs.receive_pickled, (header.inheritance, job)

    def _tasks(self, function: Original, all_jobs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the arguments of `jobs.run` for each job."""
        # A worker's second job would see what its first one wrote.
        inheritance = self._inheritance if len(all_jobs) <= self.pool._processes else None
        common = {
            name: value
            for name, value in all_jobs[0].items()
            if all(name in job and job[name] is value for job in all_jobs)
        }
        lock_file, inherited = self._files.create(), inheritance.number if inheritance else 0
        self._packer = Packer((function, common), Placer(self._files, inheritance))
        tasks = []
        for number, job in enumerate(all_jobs):
            own = {name: value for name, value in job.items() if name not in common}
            header = JobHeader(number, lock_file, inherited, len(all_jobs))
            tasks.append({"received": _Deferred(self._reduce, header, (function, job), own)})
        return tasks

    def _after_fork(self) -> None:
        """Make the process that Datasets forks for its queue of messages end with this one."""
        if self._thread == threading.get_ident():
            jobs.watch_parent()

    def run(
        self,
        flat_map: Original,
        pool: Any,
        function: Original,
        /,
        *args: Any,
        kwargs_iterable: Iterable[dict[str, Any]],
        **kwargs: Any,
    ) -> Iterator[Message]:
        """Stands in for `flat_map`, which is Datasets' `iflatmap_unordered`."""
        all_jobs = list(kwargs_iterable)
        try:
            tasks = self._tasks(function, all_jobs) if all_jobs else []
        except OSError:  # this system has no files in RAM
            tasks = []
        left = [] if tasks else all_jobs
        self._thread = threading.get_ident()
        multiprocess.util.register_after_fork(self, Sender._after_fork)
        try:
            if tasks:
                for message in flat_map(pool, jobs.run, *args, kwargs_iterable=tasks, **kwargs):
                    if isinstance(message, jobs.Declined):
                        left.append(all_jobs[message.number])
                    else:
                        yield message
            self._release()
            if left:
                yield from flat_map(pool, function, *args, kwargs_iterable=left, **kwargs)
        finally:
            self.close()

    def _release(self) -> None:
        with self._packing:
            self._packer = self._inheritance = None
            self._files.close()

    def close(self) -> None:
        self._thread = None
        self._release()


def start(pool: Any, arguments: object, initialise: Callable[[], None]) -> Sender | None:
    """Start a pool whose jobs will be made from `arguments`. None if they have nothing to share."""
    try:
        uses_torch, held = buffers.held_by(arguments)
        regions = Regions(map(buffers.span_of, held))
        has_large = any(region.size >= LARGE for region in regions.all)
        inheritance = Inheritance(held) if has_large else None
    except Exception as error:
        is_refusal(error, False)  # raises it again if it came from a signal handler
        uses_torch, inheritance = False, None
    if inheritance is None:
        initialise()
        return Sender(pool, None) if uses_torch else None
    with inheritance.forking():
        initialise()
    return Sender(pool, inheritance if pool._ctx.get_start_method() == "fork" else None)
