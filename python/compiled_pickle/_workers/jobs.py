"""What a worker does with a job."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import multiprocess

from .. import _patching
from . import build_locks, inheritance, job_pickles
from .patches import WORKER
from .ram_files import RamFile

#: A job yields its number, whether it is done, and either its progress or its result.
Message = tuple[Any, bool, Any]
Job = tuple[Callable[..., Iterable[Message]], dict[str, Any]]

#: What torch says when asked to resize memory that it has only borrowed. NumPy cannot resize a
#: large array that it has unpickled either, so nothing changes there.
_BORROWED = "is not resizable"
#: Seconds for an orphan to remove its temporary files.
_GRACE = 2

_watching: set[int] = set()


class JobHeader(NamedTuple):
    number: int
    lock_file: RamFile
    inheritance: int  # the number of the `Inheritance` that the job may use, or 0
    job_count: int


class Declined(NamedTuple):
    """Asks for the job again as an ordinary pickle."""

    number: int


def _end_with_parent() -> None:
    multiprocess.parent_process().join()
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(_GRACE)
    os._exit(1)


def watch_parent() -> None:
    """End this process if its parent is killed, or it would keep the weights in memory."""
    if os.getpid() not in _watching:
        _watching.add(os.getpid())
        threading.Thread(target=_end_with_parent, daemon=True).start()


def receive(header: JobHeader, packed: job_pickles.PackedJob) -> tuple[JobHeader, Job | None]:
    """Load a job as the worker unpickles its task. The job is None if it cannot be loaded."""
    watch_parent()
    build_locks.join(header.lock_file)
    build_locks.mark_begun(header.number)
    _patching.announce(WORKER)
    try:
        (function, common), own = job_pickles.unpack(packed, inheritance.claim(header.inheritance))
    except Exception:  # an ordinary pickle either works, or shows the program its own error
        return header, None
    return header, (function, common | own)


def receive_pickled(number: int, job: Job) -> tuple[None, Job]:
    """Take an ordinary job. It may write to inherited memory, so no later job can have that."""
    inheritance.claim(number)
    return None, job


def _needs_own_memory(error: BaseException | None) -> bool:
    seen = set()
    while error is not None and id(error) not in seen:
        if type(error) is RuntimeError and _BORROWED in str(error):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def run(received: tuple[Any, Job | None]) -> Iterator[Message | Declined]:
    """Run what `receive` or `receive_pickled` returned."""
    header, job = received
    if job is None:
        yield Declined(header.number)
        return
    function, arguments = job
    if header is None:
        yield from function(**arguments)
        return
    number, rows = None, 0
    try:
        for number, is_done, content in function(**arguments):
            rows += 0 if is_done else content
            yield number, is_done, content
    except Exception as error:
        if not _needs_own_memory(error):
            raise
        if rows:
            yield number, False, -rows  # takes the progress bar back
        yield Declined(header.number)
    if header.inheritance:
        build_locks.wait_until_begun(header.job_count)
