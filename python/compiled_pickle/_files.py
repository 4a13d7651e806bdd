"""Replaces a file in one step, and lists the files that this process has mapped."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple


@contextlib.contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` if the block ends without an error.
    A reader, or a crash, finds either the old one or the whole new one."""
    temporary = path.with_name(f".{path.name[:100]}.{secrets.token_hex(6)}.partial")
    try:
        with open(temporary, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


class Mapping(NamedTuple):
    addresses: range
    path: bytes
    is_shared: bool
    is_deleted: bool


def mapped_files() -> Iterator[Mapping]:
    """A memory map does not know its path, but Linux does."""
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as lines:
        for addresses, flags, *_, name in (line.rstrip(b"\n").split(maxsplit=5) for line in lines):
            if name.startswith(b"/"):
                start, end = (int(each, 16) for each in addresses.split(b"-"))
                path = name.removesuffix(b" (deleted)")
                yield Mapping(range(start, end), path, flags.endswith(b"s"), path != name)
