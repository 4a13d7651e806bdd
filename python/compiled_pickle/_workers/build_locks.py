"""A small file through which the workers of one pool wait for each other.

Byte N says that job N has begun. Locks on other bytes stand for the graphs that are being built.
Nothing but speed depends on it, so a worker that cannot reach it goes on without.
"""

import contextlib
import fcntl
import os
import time
import zlib
from collections.abc import Callable
from typing import Any

from .ram_files import RamFile

#: Seconds that a finished job waits for the others to begin.
_PATIENCE = 60

#: In a worker, its descriptor of the file. Closing any such descriptor would release the locks.
_descriptor: int | None = None


def join(lock_file: RamFile) -> None:
    global _descriptor
    if _descriptor is None:
        with contextlib.suppress(OSError):
            _descriptor = lock_file.open(os.O_RDWR)


def mark_begun(job: int, descriptor: int | None = None) -> None:
    if descriptor is None:
        descriptor = _descriptor
    if descriptor is not None:
        with contextlib.suppress(OSError):
            os.pwrite(descriptor, b"\1", job)


def wait_until_begun(jobs: int) -> None:
    """Keep this worker from taking a second job while another worker has had none."""
    deadline = time.monotonic() + _PATIENCE
    while _descriptor is not None and time.monotonic() < deadline:
        if os.pread(_descriptor, jobs, 0) == b"\1" * jobs:
            return
        time.sleep(0.005)


def compile_in_turn(
    compile_graph: Callable[..., Any], backend: Any, graph: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """The first worker to meet a graph builds it. The others wait, and then find it cached."""
    from torch._inductor import config

    # Torch 2.0 and 2.1 have no such cache, and it is on by default from 2.5.
    has_cache = getattr(config, "fx_graph_cache", False)
    if _descriptor is None or not has_cache or getattr(config, "force_disable_caches", False):
        return compile_graph(backend, graph, *args, **kwargs)
    # The text is the same for Dynamo's graphs of the same code and shapes.
    byte = zlib.crc32(graph.print_readable(print_output=False).encode(errors="replace"))
    try:
        fcntl.lockf(_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
    except OSError:
        with contextlib.suppress(OSError):
            fcntl.lockf(_descriptor, fcntl.LOCK_SH, 1, byte)
            fcntl.lockf(_descriptor, fcntl.LOCK_UN, 1, byte)
        return compile_graph(backend, graph, *args, **kwargs)
    try:
        return compile_graph(backend, graph, *args, **kwargs)
    finally:
        fcntl.lockf(_descriptor, fcntl.LOCK_UN, 1, byte)
