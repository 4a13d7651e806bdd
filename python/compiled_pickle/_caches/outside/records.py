"""The record of one run, and the folder that holds those of one transform on one input."""

import contextlib
import dataclasses
import json
import os
import re
import secrets
import struct
from pathlib import Path

from ... import _outside
from . import limits
from .digests import digest
from .inputs import Inputs

FORMAT_VERSION = 1
RESULT = ".record"
#: Of one shard of a run that has not finished.
SHARD = ".shard"

_MAGIC = b"CPINPUTS"
_PREFIX = struct.Struct("<8sII")  # the magic, the version, and the size of the header
_SAFE_NAME = re.compile(r"\w[^/\\\0]*")


@dataclasses.dataclass
class Record:
    #: What the cache stores the result under.
    key: str
    #: What is known before a run and must be equal, such as autocast. Empty by default.
    context: dict[str, str]
    #: Where the project was. See `moves.py`.
    anchors: dict[str, str]
    inputs: Inputs
    #: Of a shard: its file's name, and the host and process that were at work.
    shard: dict[str, str] = dataclasses.field(default_factory=dict)

    def encode(self) -> bytes:
        fields = {name: value for name, value in vars(self).items() if name != "inputs"}
        header = json.dumps(fields).encode()
        prefix = _PREFIX.pack(_MAGIC, FORMAT_VERSION, len(header))
        body = prefix + header + _outside.pack(self.inputs)
        return body + digest(body)

    @classmethod
    def decode(cls, data: bytes) -> "Record":
        """Raises ValueError if it is damaged, or of another version."""
        body, checksum = memoryview(data)[: -_outside.DIGEST_SIZE], data[-_outside.DIGEST_SIZE :]
        if len(body) < _PREFIX.size or digest(body) != checksum:
            raise ValueError("the record is damaged")
        magic, version, size = _PREFIX.unpack_from(body)
        if (magic, version) != (_MAGIC, FORMAT_VERSION):
            raise ValueError(f"the record is not of format {FORMAT_VERSION}")
        end = _PREFIX.size + size
        try:
            record = cls(**json.loads(data[_PREFIX.size : end]), inputs=_outside.unpack(body[end:]))
            tables = record.context, record.anchors, record.shard
            is_text = all(isinstance(value, str) for table in tables for value in table.values())
            if is_text and all(map(_SAFE_NAME.fullmatch, (record.key, *record.shard.values()))):
                return record
        except (TypeError, AttributeError, RecursionError):
            pass
        raise ValueError("the record's header is not valid")


def load(path: Path) -> Record | None:
    try:
        return Record.decode(path.read_bytes())
    except (OSError, ValueError):
        return None


def save(record: Record, path: Path) -> None:
    """A reader finds the old record or the whole new one. This does not wait for the disk, which
    would double the cost of a small call: the checksum shows what a power cut has torn."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        temporary.write_bytes(record.encode())
        os.replace(temporary, path)
    except BaseException:
        remove(temporary)
        raise


def newest_first(folder: Path, suffix: str) -> list[Path]:
    found = []
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(suffix):
                with contextlib.suppress(OSError):  # another job has removed it
                    found.append((entry.stat().st_mtime_ns, entry.name))
    return [folder / name for _, name in sorted(found, reverse=True)]


def remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def remove_oldest(folder: Path) -> bool:
    """Return whether there were more than the limit."""
    surplus = newest_first(folder, RESULT)[limits.MAX_RECORDS :]
    for path in surplus:
        remove(path)
    return bool(surplus)
