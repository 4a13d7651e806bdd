"""The bytes in which frames are stored. See docs/contributing/formats.md."""

import json
import struct
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import xxhash

from .._kernels import host
from .._kernels.bundle import DamagedError, UnusableError

MAGIC = b"CPFRAMES"
#: Version 1 has the same layout. Its frames check too little, and are traced again.
_VERSION = 2
_PREAMBLE = struct.Struct("<8sI16sI")  # magic, version, digest of all that follows, header size
_MAX_BODY_BYTES = 1 << 32


class Frame(NamedTuple):
    """What Dynamo made of one function for one kind of input, or why that could not be stored."""

    name: str
    code: str  # a digest of the function's own
    arguments: str  # of torch.compile
    refusal: str = ""
    resumes: tuple[str, ...] = ()  # digests of the code that follows its graph break
    eager_resumes: tuple[str, ...] = ()  # those in which Dynamo found nothing to compile
    breaks_in_callee: bool = False
    body: bytes = b""  # two pickles: its bytecode, links and steps, and then its backward pass


class OutdatedError(UnusableError):
    """The frames fit this host, and will never be used."""


def is_frames(payload: object) -> bool:
    return isinstance(payload, bytes) and payload.startswith(MAGIC)


def pack(frames: Iterable[Frame]) -> bytes:
    frames = list(frames)
    listed = [frame._asdict() | {"body": len(frame.body)} for frame in frames]
    header = json.dumps({"host": host.this_host(), "frames": listed}).encode()
    rest = header + zlib.compress(b"".join(frame.body for frame in frames), 3)
    digest = xxhash.xxh3_128_digest(rest, seed=_VERSION)
    return _PREAMBLE.pack(MAGIC, _VERSION, digest, len(header)) + rest


def _is_frame(row: Any) -> bool:
    match row:
        case {
            "name": str(),
            "code": str(),
            "arguments": str(),
            "refusal": str(),
            "resumes": list(resumes),
            "eager_resumes": list(eager),
            "breaks_in_callee": bool(),
            "body": int(size),
            **rest,
        }:
            is_listed = all(isinstance(each, str) for each in (*resumes, *eager))
            return is_listed and not rest and 0 <= size < _MAX_BODY_BYTES
    return False


def _open(payload: bytes) -> tuple[dict[str, Any], bytes]:
    """Return the checked header, and the compressed bodies that follow it."""
    if len(payload) < _PREAMBLE.size:
        raise DamagedError
    _, version, digest, size = _PREAMBLE.unpack_from(payload)
    rest = payload[_PREAMBLE.size :]
    if digest != xxhash.xxh3_128_digest(rest, seed=version):
        raise DamagedError
    if version not in (1, _VERSION):
        raise UnusableError(f"their format version, {version}, needs a newer compiled_pickle")
    try:
        header = json.loads(rest[:size])
    except (ValueError, RecursionError) as error:
        raise DamagedError from error
    match header:
        case {"host": built_on, "frames": list(rows)} if host.is_description(built_on) and all(
            map(_is_frame, rows)
        ):
            return header | {"version": version}, rest[size:]
    raise DamagedError


def _check_fit(header: dict[str, Any]) -> None:
    if reason := host.misfit(header["host"]):
        raise UnusableError(reason)
    if header["version"] != _VERSION:
        raise OutdatedError(
            "an earlier release stored its frames, with too few checks. Save them again"
        )


def unpack(payload: bytes) -> tuple[list[Frame], bool]:
    """Return the frames, and whether this kind of host stored them. Nothing is unpickled.

    Raises:
        UnusableError: They are damaged, or do not fit this host.
    """
    header, packed = _open(payload)
    _check_fit(header)
    size = sum(row["body"] for row in header["frames"])
    try:
        bodies = zlib.decompressobj().decompress(packed, size + 1)
    except zlib.error as error:
        raise DamagedError from error
    if len(bodies) != size:
        raise DamagedError
    frames, at = [], 0
    for row in header["frames"]:
        tuples = {name: tuple(row[name]) for name in ("resumes", "eager_resumes")}
        frames.append(Frame(**row | tuples | {"body": bodies[at : (at := at + row["body"])]}))
    return frames, header["host"] == host.this_host()


def describe(payload: bytes) -> dict[str, Any]:
    """Describe a payload for `inspect`, from its header alone."""
    found: dict[str, Any] = {"fits": True, "reason": None, "graphs": 0, "kernels": [], "frames": []}
    try:
        header, _ = _open(payload)
        rows = header["frames"]
        found["frames"] = [row["name"] for row in rows if not row["refusal"]]
        found["traced"] = [f"{row['name']}: {row['refusal']}" for row in rows if row["refusal"]]
        found["built_on"] = header["host"]
        _check_fit(header)
    except UnusableError as error:
        found.update(fits=False, reason=str(error))
    return found
