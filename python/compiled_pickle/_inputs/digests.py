"""The value of an input: a digest, then a file's stamp (size, two times, inode) or zeros."""

import secrets
import struct
from collections.abc import Iterable

import xxhash

from .. import _outside
from . import limits, memory_maps

NO_STAMP = bytes(_outside.STAMP_SIZE)
_UNKNOWN = b"\xffunknown"

digest = xxhash.xxh3_128_digest
_outside.bind(mapped_inodes=memory_maps.inodes)


def digest_in(value: bytes) -> bytes:
    return value[: _outside.DIGEST_SIZE]


def unknown() -> bytes:
    """Return a value that nothing matches, for an input that changed while it was in use."""
    return _UNKNOWN + secrets.token_bytes(_outside.DIGEST_SIZE - len(_UNKNOWN)) + NO_STAMP


def of_probe(path_type: int) -> bytes:
    return bytes([path_type]).ljust(_outside.DIGEST_SIZE, b"\0") + NO_STAMP


def size_in(stamp: bytes) -> int:
    return struct.unpack("=4q", stamp)[0]


def size_and_write_time_in(stamp: bytes) -> bytes:
    return stamp[: struct.calcsize("=2q")]


def change_time_in(stamp: bytes) -> int:
    return struct.unpack("=4q", stamp)[2]


def inode_in(stamp: bytes) -> int:
    return struct.unpack("=3qQ", stamp)[3]


def file_values(paths: Iterable[bytes]) -> dict[bytes, bytes]:
    """Return the value of each path that is a file now."""
    found = ((path, *_outside.stamp(path)) for path in paths)
    stamps = {path: stamp for path, kind, stamp, _ in found if kind == _outside.PATH_FILE}
    values: dict[bytes, bytes] = {}
    _outside.digest_files(stamps, values, 0, limits.MAX_FILE_SIZE)
    return {key[1:]: value for key, value in values.items()}


def file_digests(paths: Iterable[bytes]) -> dict[bytes, bytes]:
    return {path: digest_in(value) for path, value in file_values(paths).items()}
