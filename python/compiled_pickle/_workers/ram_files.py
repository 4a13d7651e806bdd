"""Files in RAM that have no name, so that none outlives the processes that use it.

They take no room in /dev/shm or in the temp folder. A worker opens one through its parent's
descriptor in /proc, which Linux allows only to the parent's own user.
"""

import mmap
import os
from collections.abc import Iterable
from typing import NamedTuple

from .. import _core
from .spans import Span

#: A copy keeps its address modulo this, since vectorised sums depend on alignment in the last bit.
_ALIGNMENT = 64


class RamFile(NamedTuple):
    process: int
    descriptor: int
    identity: tuple[int, int]

    def open(self, flags: int) -> int:
        """Return a new descriptor. Raises OSError if the file cannot be reached from here."""
        path = f"/proc/{self.process}/fd/{self.descriptor}"
        descriptor = os.open(path, flags | os.O_NONBLOCK)
        if _identity(descriptor) != self.identity:
            os.close(descriptor)
            raise FileNotFoundError(f"{path} is now another file")
        return descriptor

    def private_map(self) -> memoryview:
        """Map the file. Its pages are shared with other processes until this one writes to them."""
        descriptor = self.open(os.O_RDONLY)
        try:
            return memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
        finally:
            os.close(descriptor)


def _identity(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


class RamFiles:
    """The files that this process has made for one pool."""

    def __init__(self) -> None:
        self._descriptors: list[int] = []

    def create(self) -> RamFile:
        descriptor = _core.create_ram_file("compiled_pickle")
        self._descriptors.append(descriptor)
        os.fchmod(descriptor, 0o600)
        return RamFile(os.getpid(), descriptor, _identity(descriptor))

    def store(self, regions: Iterable[Span]) -> dict[Span, tuple[RamFile, int]]:
        """Copy regions of memory into a new file that cannot change. Return where each begins."""
        file, places, end = self.create(), {}, 0
        try:
            for region in regions:
                end += (region.start - end) % _ALIGNMENT
                places[region] = file, end
                rest = region.memory()
                while rest:
                    written = os.pwrite(file.descriptor, rest, end)
                    rest, end = rest[written:], end + written
            _core.seal_ram_file(file.descriptor)
        except OSError:
            os.close(self._descriptors.pop())
            raise
        return places

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())
