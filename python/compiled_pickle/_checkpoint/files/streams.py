"""Opens, searches and edits files a chunk at a time, so that their size does not matter."""

import io
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from .errors import FormatError

_CHUNK_BYTES = 1 << 20

#: Writes a repaired copy, from the original at its start to a new file.
Writer = Callable[[BinaryIO, BinaryIO], None]
#: The start and end of a stretch of a file, and what takes its place.
Edit = tuple[int, int, bytes]


def opened(path: Path) -> BinaryIO:
    """Open a regular file. A named pipe would wait for a writer, and a device may never end."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise FormatError("it is not a regular file")
    return open(path, "rb")


def size_of(file: BinaryIO) -> int:
    return file.seek(0, io.SEEK_END)


def read_at(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def find(file: BinaryIO, words: Iterable[bytes], start: int, end: int) -> Iterator[int]:
    """Yield the offset of each occurrence of any word, in order."""
    overlap = max(map(len, words)) - 1
    for first in range(start, end, _CHUNK_BYTES):
        chunk = read_at(file, first, min(_CHUNK_BYTES + overlap, end - first))
        found = []
        for word in words:
            at = chunk.find(word)
            while 0 <= at < _CHUNK_BYTES:
                found.append(first + at)
                at = chunk.find(word, at + 1)
        yield from sorted(found)


def holds(file: BinaryIO, words: Iterable[bytes], start: int = 0) -> bool:
    return next(find(file, words, start, size_of(file)), None) is not None


def copy(source: BinaryIO, target: BinaryIO) -> None:
    shutil.copyfileobj(source, target, 4 * _CHUNK_BYTES)


def editing(edits: list[Edit]) -> Writer:
    """Return a writer that makes the edits, which must be in order."""

    def write(source: BinaryIO, target: BinaryIO) -> None:
        at = 0
        for start, end, replacement in edits:
            for first in range(at, start, _CHUNK_BYTES):
                target.write(source.read(min(_CHUNK_BYTES, start - first)))
            source.read(end - start)
            target.write(replacement)
            at = end
        copy(source, target)

    return write
