"""The record of one run, which holds all that a hit depends on.

The records of one transform on one input share a folder, and each is named after its result.
docs/contributing/formats.md has the layout.
"""

import contextlib
import dataclasses
import json
import os
import re
import secrets
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash

FORMAT_VERSION = 2
#: The records that are kept for one transform on one input. Older results are no longer found.
MAX_RECORDS = 32
RESULT = ".record"
#: The suffix of the record of one shard, in a run that has not finished.
SHARD = ".shard"

_MAGIC = b"CPINPUTS"
_PREFIX = struct.Struct("<8sIQQ")  # the magic, the version, and the sizes of header and inputs
_CHECKSUM_SIZE = 16
_SAFE_NAME = re.compile(r"\w[^/\\\0]*")


@dataclasses.dataclass
class Record:
    #: What the cache stores the result under.
    key: str
    #: What is known before a run and must be equal, such as autocast. Empty by default.
    context: dict[str, str] = dataclasses.field(default_factory=dict)
    #: Where the project was. See `_inputs/moved_projects.py`.
    anchors: dict[str, str] = dataclasses.field(default_factory=dict)
    #: What it read and wrote, as `_inputs/inputs.py` describes, packed.
    inputs: bytes = b""
    #: The fields of `state/effects.py`'s `Effects`, and the bytes that they refer to.
    effects: list[Any] | None = None
    data: bytes = b""
    #: Why the run must be made every time, in words that follow "since".
    refusal: str = ""
    #: The `num_proc` of a run that changes state, as each worker changes a copy.
    workers: int | None = None
    #: The patterns that `ignore` must have, if it was filed under a key that they give.
    patterns: list[str] = dataclasses.field(default_factory=list)
    #: For each tensor of a function's result that requires grad, its `grad_fn`'s name or "".
    nodes: list[str] = dataclasses.field(default_factory=list)
    #: For a shard: its file's name, and the host and process that wrote it.
    shard: dict[str, str] = dataclasses.field(default_factory=dict)

    def encode(self) -> list[bytes]:
        """Return the file in pieces, as joining them would copy the inputs of every file read."""
        fields = {name: value for name, value in vars(self).items() if type(value) is not bytes}
        header = json.dumps(fields, separators=(",", ":")).encode()
        prefix = _PREFIX.pack(_MAGIC, FORMAT_VERSION, len(header), len(self.inputs))
        pieces, checksum = [prefix + header, self.inputs, self.data], xxhash.xxh3_128()
        for piece in pieces:
            checksum.update(piece)
        return [*pieces, checksum.digest()]

    @classmethod
    def decode(cls, data: bytes) -> "Record":
        """Raises ValueError if it is damaged, or of another version."""
        body, checksum = memoryview(data)[:-_CHECKSUM_SIZE], data[-_CHECKSUM_SIZE:]
        if len(body) < _PREFIX.size or xxhash.xxh3_128_digest(body) != checksum:
            raise ValueError("the record is damaged")
        magic, version, header_size, inputs_size = _PREFIX.unpack_from(body)
        if (magic, version) != (_MAGIC, FORMAT_VERSION):
            raise ValueError(f"the record is not of format {FORMAT_VERSION}")
        end = _PREFIX.size + header_size
        try:
            inputs, rest = bytes(body[end : end + inputs_size]), bytes(body[end + inputs_size :])
            record = cls(**json.loads(data[_PREFIX.size : end]), inputs=inputs, data=rest)
            tables = record.context, record.anchors, record.shard
            is_text = all(isinstance(value, str) for table in tables for value in table.values())
            if is_text and all(map(_SAFE_NAME.fullmatch, (record.key, *record.shard.values()))):
                return record
        except (TypeError, AttributeError, RecursionError):
            pass
        raise ValueError("the record's header is not valid")


def own_folder(cache: str | os.PathLike[str]) -> Path:
    """Where this package keeps its own files in a cache."""
    return Path(cache) / "compiled_pickle"


def folder_of(cache: str, key: str) -> Path:
    return own_folder(cache) / f"runs-{key}"


def load(path: Path) -> Record | None:
    try:
        return Record.decode(path.read_bytes())
    except (OSError, ValueError):
        return None


def save(record: Record, path: Path) -> None:
    """Write a record atomically. There is no fsync, which would double the cost of a small call;
    the checksum catches what a power cut has torn."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with temporary.open("wb") as file:
            file.writelines(record.encode())
        os.replace(temporary, path)
    except BaseException:
        remove(temporary)
        raise


def newest_first(folder: Path, suffix: str = RESULT) -> list[Path]:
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
    """Remove the records beyond `MAX_RECORDS`, and return whether there were any."""
    surplus = newest_first(folder)[MAX_RECORDS:]
    for path in surplus:
        remove(path)
    return bool(surplus)


def by_result(cache: str) -> dict[str, list[Path]]:
    """Return all the records in a cache, by the keys of their results."""
    found: dict[str, list[Path]] = {}
    for path in own_folder(cache).glob(f"runs-*/*{RESULT}"):
        found.setdefault(path.stem, []).append(path)
    return found


def discard_orphans(cache: str, has_result: Callable[[str], bool]) -> None:
    """Remove the records whose results are gone."""
    for key, paths in by_result(cache).items():
        if not has_result(key):
            discard(paths)


def discard_unused(cache: str, has_result: Callable[[str], bool]) -> None:
    """Remove all of this package's files from a cache, except the records of existing results."""
    discard_orphans(cache, has_result)
    own = own_folder(cache)
    discard([*own.glob(f"runs-*/*{SHARD}"), *own.glob("manifests-*/*"), *own.glob("ranks/*")])
    with contextlib.suppress(OSError):
        own.rmdir()


def discard(paths: list[Path]) -> None:
    """Remove these, and the folders that they leave empty."""
    for path in paths:
        remove(path)
        with contextlib.suppress(OSError):
            path.parent.rmdir()
