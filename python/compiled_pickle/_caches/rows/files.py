"""The files of stored calls. docs/contributing/formats.md has their layout.

One writer appends frames to a file. A reader takes the frames that are whole, so a writer that is
killed loses only its last.
"""

import contextlib
import fcntl
import json
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

FORMAT_VERSION = 1
SUFFIX = ".calls"

_MAGIC = b"CPCALLS\0"
#: The magic, the version, the sizes of the header and of the parts, and a checksum of the header.
_PREFIX = struct.Struct("<8sIIQQ")
_ALIGNMENT = 8


class DamageError(ValueError):
    pass


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


class Frame(NamedTuple):
    header: dict[str, Any]
    start: int  # of its parts in the file

    def place_of(self, name: str) -> tuple[int, int]:
        """Return where a part lies in the file, and its size."""
        offset, size, _ = self.header["parts"][name]
        return self.start + offset, size

    def check(self, name: str, data: Any) -> None:
        if xxhash.xxh3_64_intdigest(data) != self.header["parts"][name][2]:
            raise DamageError(f"a frame's {name} are damaged")

    def read(self, descriptor: int, name: str) -> bytes:
        offset, size = self.place_of(name)
        self.check(name, data := os.pread(descriptor, size, offset))
        return data


def encode(header: dict[str, Any], **parts: Any) -> Sequence[Any]:
    """Return the pieces of a frame. Each part is a buffer of bytes."""
    places, pieces, size = {}, [], 0
    for name, data in parts.items():
        places[name] = [size, len(data), xxhash.xxh3_64_intdigest(data)]
        pieces += [data, bytes(-len(data) % _ALIGNMENT)]
        size += _padded(len(data))
    text = json.dumps(header | {"parts": places}, separators=(",", ":")).encode()
    text = text.ljust(_padded(len(text)))
    checksum = xxhash.xxh3_64_intdigest(text)
    return [_PREFIX.pack(_MAGIC, FORMAT_VERSION, len(text), size, checksum), text, *pieces]


def frames_of(descriptor: int) -> Iterator[Frame]:
    """They end at the first that is cut, damaged or of another version."""
    at, end = 0, os.fstat(descriptor).st_size
    while len(prefix := os.pread(descriptor, _PREFIX.size, at)) == _PREFIX.size:
        magic, version, header_size, size, checksum = _PREFIX.unpack(prefix)
        start = at + _PREFIX.size + header_size
        if (magic, version) != (_MAGIC, FORMAT_VERSION) or start + size > end:
            return
        text = os.pread(descriptor, header_size, at + _PREFIX.size)
        if xxhash.xxh3_64_intdigest(text) != checksum:
            return
        yield Frame(json.loads(text), start)
        at = start + size


def lock(descriptor: int, *, is_shared: bool) -> bool:
    """A job holds a shared lock on what it uses. Return False if another's lock is in the way."""
    with contextlib.suppress(OSError):  # the file system has no locks
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def remove_if_unused(path: Path, *, is_dry: bool = False) -> bool:
    try:
        with path.open("r+b") as file:  # NFS locks a file exclusively only for a writer
            is_unused = lock(file.fileno(), is_shared=False)
            if is_unused and not is_dry:
                path.unlink()
    except OSError:
        return False
    return is_unused
