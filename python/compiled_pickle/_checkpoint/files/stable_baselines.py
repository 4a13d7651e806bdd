"""The .zip of a stable-baselines3 agent: torch.save files, and its attributes as JSON."""

import base64
import contextlib
import dataclasses
import io
import re
import tempfile
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from . import pickle_repair, side_files, streams
from .checkpoint import Checkpoint
from .errors import FormatError, LimitError
from .json_files import MAX_JSON_BYTES
from .pickle_scan import Scan
from .torch_files import ZIP_ERRORS, is_legacy, read_pickles, read_zip

_MARK = "_stable_baselines3_version"
_ATTRIBUTES = "data"
_PICKLED_ATTRIBUTE = re.compile(rb'":serialized:":\s*"([^"]*)"')
_MAX_MEMBER_BYTES = 4 << 30


@contextlib.contextmanager
def _opened(file: BinaryIO) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except ZIP_ERRORS as error:
        if isinstance(error, OSError) and error.errno:  # such as a full disk
            raise
        raise FormatError(f"the zip archive is truncated or damaged ({error})") from error


def is_agent(file: BinaryIO) -> bool:
    with contextlib.suppress(FormatError, OSError), _opened(file) as archive:
        return _MARK in archive.namelist()
    return False


def _read_attributes(file: BinaryIO, beside: frozenset[str]) -> Checkpoint:
    if (size := streams.size_of(file)) > MAX_JSON_BYTES:
        raise LimitError("it is over the limit of 100 MB for settings")
    data = streams.read_at(file, 0, size)
    found = side_files.read_text(data, ".json", beside)
    for pickled in map(base64.b64decode, _PICKLED_ATTRIBUTE.findall(data)):
        scan = Scan(io.BytesIO(pickled), 0, len(pickled))
        inner = pickle_repair.PickleNames(scan, beside, is_checkpoint=False)
        found.unmatched |= inner.renamer.unmatched
        if inner.model_names is not None:
            found.model_names = inner.model_names
        elif inner.renames:
            found.obstacle = "an attribute that was pickled holds prefixed names"
    return found


@contextlib.contextmanager
def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[BinaryIO]:
    """Yield a member as a file of its own, in which it is quick to seek."""
    if member.file_size > _MAX_MEMBER_BYTES:
        raise LimitError(f"its {member.filename} is over the limit of 4 GiB")
    packed: Any = archive.open(member)
    with packed, tempfile.TemporaryFile() as file:
        streams.copy(packed, file)
        file.seek(0)
        yield file


def _read_member(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, beside: frozenset[str]
) -> Checkpoint:
    with _unpacked(archive, member) as file:
        try:
            if member.filename == _ATTRIBUTES:
                return _read_attributes(file, beside)
            found = (read_pickles if is_legacy(file.read(32)) else read_zip)(file, beside)
            return dataclasses.replace(found, scan=None)
        except FormatError as error:
            raise FormatError(f"{member.filename}: {error}") from error


def read_agent(file: BinaryIO, beside: frozenset[str]) -> Checkpoint:
    with _opened(file) as archive:
        parts = {
            place: _read_member(archive, member, beside)
            for place, member in enumerate(archive.infolist())
            if member.filename == _ATTRIBUTES or member.filename.endswith(".pth")
        }

    def write(source: BinaryIO, target: BinaryIO) -> None:
        with _opened(source) as old, zipfile.ZipFile(target, "w") as new:
            new.comment = old.comment
            for place, member in enumerate(old.infolist()):
                part = parts.get(place)
                with _unpacked(old, member) as original, tempfile.TemporaryFile() as repaired:
                    (part.write if part and part.renames else streams.copy)(original, repaired)
                    repaired.seek(0)
                    packed: Any = new.open(member, "w")
                    with packed:
                        streams.copy(repaired, packed)

    renames = {old: new for part in parts.values() for old, new in part.renames.items()}
    obstacles = [part.obstacle for part in parts.values()]
    if any(part.model_names is not None for part in parts.values()):
        obstacles.append(pickle_repair.WHOLE_MODEL)
    return Checkpoint(
        "stable-baselines3",
        renames,
        write,
        obstacle=next(filter(None, obstacles), None) if renames else None,
        names=frozenset(name for part in parts.values() for name in part.names),
        unmatched=frozenset(text for part in parts.values() for text in part.unmatched),
    )
