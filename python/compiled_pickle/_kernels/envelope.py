"""The layout that payloads and files of kernels share. See docs/contributing/formats.md."""

import json
import struct
from typing import Any, NamedTuple

import xxhash

_PREAMBLE = struct.Struct("<8sI16sI")  # magic, version, checksum, the header's size


class UnusableError(Exception):
    """Says why stored kernels or frames cannot be used."""


class DamagedError(UnusableError):
    def __init__(self) -> None:
        super().__init__("their payload is damaged")


class NewerError(UnusableError):
    def __init__(self, version: int) -> None:
        super().__init__(f"their format version, {version}, needs a newer compiled_pickle")
        self.version = version


def has_fields(row: Any, **types: type) -> bool:
    """Whether a part of a header is a dict that has a value of each of these types."""
    return type(row) is dict and all(type(row.get(name)) is kind for name, kind in types.items())


class Envelope(NamedTuple):
    """A preamble with a checksum, a JSON header, and data."""

    magic: bytes
    version: int
    #: The checksum covers the version, so that damage there is not taken for a newer format.
    checks_version: bool = True
    checks_data: bool = True

    def _checksum(self, version: int, header: bytes, data: bytes) -> bytes:
        covered = header + data if self.checks_data else header
        return xxhash.xxh3_128_digest(covered, seed=version if self.checks_version else 0)

    def seal(self, header: dict[str, Any], data: bytes) -> bytes:
        text = json.dumps(header).encode()
        checksum = self._checksum(self.version, text, data)
        return _PREAMBLE.pack(self.magic, self.version, checksum, len(text)) + text + data

    def open(self, sealed: object) -> tuple[int, Any, bytes]:
        """Return the version, the header and the data. Raises DamagedError or NewerError."""
        if not isinstance(sealed, bytes) or len(sealed) < _PREAMBLE.size:
            raise DamagedError
        magic, version, checksum, size = _PREAMBLE.unpack_from(sealed)
        text, data = sealed[_PREAMBLE.size : _PREAMBLE.size + size], sealed[_PREAMBLE.size + size :]
        is_intact = len(text) == size and checksum == self._checksum(version, text, data)
        if (
            magic == self.magic
            and version > self.version
            and (is_intact or not self.checks_version)
        ):
            raise NewerError(version)
        if magic != self.magic or version < 1 or not is_intact:
            raise DamagedError
        try:
            return version, json.loads(text), data
        except (ValueError, RecursionError) as error:
            raise DamagedError from error
