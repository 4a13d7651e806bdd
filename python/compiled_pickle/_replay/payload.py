"""The bytes in which frames are stored. See docs/contributing/formats.md."""

import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._kernels import host
from .._kernels.envelope import DamagedError, Envelope, UnusableError, has_fields

#: Version 1 has the same layout. Its frames check too little, and are traced again.
_ENVELOPE = Envelope(b"CPFRAMES", 2)
_MAX_BODY_BYTES = 1 << 32


class Frame(NamedTuple):
    """What Dynamo made of one function for one kind of input, or why that could not be stored."""

    name: str
    code: str  # a digest of the function's bytecode before Dynamo rewrote it
    arguments: str  # of torch.compile
    refusal: str = ""
    resumes: tuple[str, ...] = ()  # digests of the code that follows its graph break
    eager_resumes: tuple[str, ...] = ()  # those in which Dynamo found nothing to compile
    breaks_in_callee: bool = False
    body: bytes = b""  # two pickles: its bytecode, links and steps, and then its backward pass


class OutdatedError(UnusableError):
    """The frames fit this host, but are of a version that is never run."""


def is_frames(payload: object) -> bool:
    return isinstance(payload, bytes) and payload.startswith(_ENVELOPE.magic)


def pack(frames: Iterable[Frame]) -> bytes:
    frames = list(frames)
    listed = [frame._asdict() | {"body": len(frame.body)} for frame in frames]
    bodies = zlib.compress(b"".join(frame.body for frame in frames), 3)
    return _ENVELOPE.seal({"host": host.this_host(), "frames": listed}, bodies)


def _is_frame(row: Any) -> bool:
    types = dict(name=str, code=str, arguments=str, refusal=str, breaks_in_callee=bool, body=int)
    if not has_fields(row, resumes=list, eager_resumes=list, **types):
        return False
    is_listed = all(isinstance(each, str) for each in (*row["resumes"], *row["eager_resumes"]))
    return is_listed and len(row) == len(Frame._fields) and 0 <= row["body"] < _MAX_BODY_BYTES


def _open(payload: bytes) -> tuple[dict[str, Any], bytes]:
    """Return the checked header, and the compressed bodies that follow it."""
    version, header, bodies = _ENVELOPE.open(payload)
    match header:
        case {"host": built_on, "frames": list(rows)}:
            if host.is_description(built_on) and all(map(_is_frame, rows)):
                return header | {"version": version}, bodies
    raise DamagedError


def _check_fit(header: dict[str, Any]) -> None:
    if reason := host.misfit(header["host"]):
        raise UnusableError(reason)
    if header["version"] != _ENVELOPE.version:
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
        frames.append(Frame(**row | tuples | {"body": bodies[at : at + row["body"]]}))
        at += row["body"]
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
