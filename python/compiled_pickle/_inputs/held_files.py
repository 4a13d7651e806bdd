"""Finds the files behind the open handles that a value holds."""

import contextlib
import io
import mmap
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._files import mapped_files
from .._fingerprint.libraries.handles import File

_FILE_TYPES = (io.TextIOWrapper, io.BufferedReader, io.BufferedRandom, io.FileIO)


class HeldFile(NamedTuple):
    path: bytes
    #: Whether the path still leads to the file that is open.
    is_current: bool = True
    is_database: bool = False
    is_writable: bool = True


def _of_file(file: Any) -> Iterator[HeldFile]:
    with contextlib.suppress(OSError, ValueError, AttributeError):  # it may be closed
        if file.readable() and isinstance(file.name, str | bytes | os.PathLike):
            path, status = os.fsencode(file.name), os.fstat(file.fileno())
            yield HeldFile(path, os.path.exists(path) and os.path.samestat(os.stat(path), status))


def _of_connection(connection: Any) -> Iterator[HeldFile]:
    sqlite3 = sys.modules["sqlite3"]
    with contextlib.suppress(sqlite3.Error):  # it is closed, or belongs to another thread
        cursor = sqlite3.Cursor(connection)
        for _, _, path in cursor.execute("PRAGMA database_list").fetchall():
            if path:
                yield HeldFile(os.fsencode(path), is_database=True)


def _mappings() -> Iterator[tuple[range, HeldFile]]:
    return ((each.addresses, HeldFile(each.path, not each.is_deleted)) for each in mapped_files())


def _of_memory_map(memory: mmap.mmap) -> Iterator[HeldFile]:
    import numpy

    with contextlib.suppress(ValueError):  # it is closed
        address = numpy.frombuffer(memory, "uint8").ctypes.data
        yield from (held for addresses, held in _mappings() if address in addresses)


def _is_safetensors(path: bytes) -> bool:
    if path.endswith(b".safetensors"):
        return True
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(10)[4:] == b'\0\0\0\0{"'
    return False


def _of_safetensors() -> Iterator[HeldFile]:
    """Return every mapped safetensors file, since a handle does not show which one it holds."""
    return (held for held in {held for _, held in _mappings()} if _is_safetensors(held.path))


def among(objects: Iterable[Any]) -> list[HeldFile]:
    connection = getattr(sys.modules.get("sqlite3"), "Connection", ())
    safe_open = getattr(sys.modules.get("safetensors"), "safe_open", None)
    found: set[HeldFile] = set()
    has_safetensors = False
    for each in objects:
        kind = type(each)
        has_safetensors |= kind is safe_open
        if kind in _FILE_TYPES:
            found.update(_of_file(each))
        elif kind is File:
            found.add(HeldFile(os.fsencode(each.path), each.is_current, False, each.is_writable))
        elif kind is mmap.mmap:
            found.update(_of_memory_map(each))
        elif issubclass(kind, connection):
            found.update(_of_connection(each))
    return sorted(found.union(_of_safetensors() if has_safetensors else ()))
