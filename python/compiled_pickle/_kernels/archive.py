"""The format of a file of kernels. See docs/contributing/formats.md."""

from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple

import xxhash

from . import host
from .envelope import DamagedError, Envelope, NewerError, has_fields

MAGIC = b"CPKNFILE"
VERSION = 1
#: Each blob has a checksum of its own, so that damage to one spoils no other.
_ENVELOPE = Envelope(MAGIC, VERSION, checks_data=False)

#: What a blob that fails its checksum is read as. No payload is empty.
DAMAGED = b""


class ForeignFileError(ValueError):
    """The file is of another kind, or of a format that is too new."""


class Part(NamedTuple):
    """One compiled part of a model: where it is, how it was compiled, and its kernels."""

    path: str  # of a module, as in plain keys
    shape: str
    name: str  # of the attribute, for that shape
    owner: str  # the name of the module's class
    signature: str
    kind: str
    arguments: dict[str, Any]  # what is not plain data is only described
    pickled: bytes | None  # the record, if its arguments are not all plain data
    payloads: tuple[bytes, ...]


class Build(NamedTuple):
    """What one kind of host has saved."""

    host: dict[str, Any]
    gpus: list[str]
    parts: list[Part]


def write(file: BinaryIO, builds: Iterable[Build]) -> None:
    blobs: dict[bytes, int] = {}

    def index(blob: bytes) -> int:
        return blobs.setdefault(blob, len(blobs))

    def listed(part: Part) -> dict[str, Any]:
        return part._asdict() | {
            "pickled": None if part.pickled is None else index(part.pickled),
            "payloads": [index(payload) for payload in part.payloads if payload != DAMAGED],
        }

    rows = [build._asdict() | {"parts": list(map(listed, build.parts))} for build in builds]
    sums = [[len(blob), xxhash.xxh3_128_hexdigest(blob)] for blob in blobs]
    file.write(_ENVELOPE.seal({"builds": rows, "blobs": sums}, b"".join(blobs)))


def _read_blobs(data: bytes, sums: list[Any]) -> list[bytes]:
    blobs, at = [], 0
    for row in sums:
        match row:
            case [int(size), str(digest)] if size >= 0:
                blob = data[at : at + size]
                blobs.append(blob if xxhash.xxh3_128_hexdigest(blob) == digest else DAMAGED)
                at += size
            case _:
                raise DamagedError
    return blobs


def _read_part(row: Any, blobs: list[bytes]) -> Part:
    def blob(index: Any) -> bytes:
        if type(index) is not int or not 0 <= index < len(blobs):
            raise DamagedError
        return blobs[index]

    texts = dict.fromkeys(("path", "shape", "name", "owner", "signature", "kind"), str)
    if not has_fields(row, arguments=dict, payloads=list, **texts):
        raise DamagedError
    if row["kind"] not in ("compile", "disable") or "pickled" not in row:
        raise DamagedError
    pickled = None if row["pickled"] is None else blob(row["pickled"])
    payloads = tuple(map(blob, row["payloads"]))
    return Part._make([*map(row.get, texts), row["arguments"], pickled, payloads])


def _read_build(row: Any, blobs: list[bytes]) -> Build:
    match row:
        case {"host": built_on, "gpus": list(gpus), "parts": list(parts)}:
            if host.is_description(built_on) and all(isinstance(gpu, str) for gpu in gpus):
                return Build(built_on, gpus, [_read_part(part, blobs) for part in parts])
    raise DamagedError


def read(file: BinaryIO) -> list[Build]:
    """Return the builds, oldest first. Nothing is unpickled or run.

    Raises:
        ForeignFileError: The file is of another kind, or of a newer version.
        DamagedError: The header is damaged. Damage to a blob spoils that blob alone.
    """
    magic = file.read(len(MAGIC))
    if magic != MAGIC:
        raise ForeignFileError("save_kernels did not write it" if magic else "it is empty")
    try:
        _, header, data = _ENVELOPE.open(magic + file.read())
    except NewerError as error:
        reason = f"its format version, {error.version}, needs a newer compiled_pickle"
        raise ForeignFileError(reason) from None
    match header:
        case {"builds": [_, *_] as rows, "blobs": list(sums)}:
            blobs = _read_blobs(data, sums)
            return [_read_build(row, blobs) for row in rows]
    raise DamagedError
