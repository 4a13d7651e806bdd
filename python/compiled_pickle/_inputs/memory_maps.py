"""Finds the files that processes have mapped for writing. `src/outside/files.h` says why."""

import contextlib
import os
import re

_SHARED_AND_WRITABLE = re.compile(rb" rw.s \w+ \S+ (\d+)")


def inodes() -> frozenset[int]:
    found: set[bytes] = set()
    with contextlib.suppress(OSError):
        for process in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{process}/maps", "rb") as maps:
                found.update(_SHARED_AND_WRITABLE.findall(maps.read()))
    return frozenset(map(int, found))
