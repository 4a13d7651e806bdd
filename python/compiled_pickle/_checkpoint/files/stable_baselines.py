"""The .zip of a stable-baselines3 agent: torch.save files, and its attributes as JSON."""

import base64
import contextlib
import io
import mmap
import re
import zipfile
from collections.abc import Iterator
from typing import BinaryIO

from . import pickle_repair, pickle_scan, side_files
from .checkpoint import Checkpoint, copy
from .pickle_scan import FormatError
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


def _read_attributes(data: bytes) -> Checkpoint:
    found = side_files.read_text(data, ".json")
    for encoded in _PICKLED_ATTRIBUTE.findall(data):
        inner = pickle_repair.PickleNames(pickle_scan.scan(_mapped(base64.b64decode(encoded))))
        if inner.model_names is not None:
            found.model_names = inner.model_names
        elif inner.renames:
            found.obstacle = "an attribute that was pickled holds prefixed names"
    return found


def _mapped(data: bytes) -> mmap.mmap:
    view = mmap.mmap(-1, len(data) or 1)
    view[: len(data)] = data
    return view


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Checkpoint:
    if member.file_size > _MAX_MEMBER_BYTES:
        raise FormatError(f"its {member.filename} is over the limit of 4 GiB")
    data = archive.read(member)
    try:
        if member.filename == _ATTRIBUTES:
            return _read_attributes(data)
        if is_legacy(data):
            return read_pickles(_mapped(data))
        return read_zip(io.BytesIO(data), data[:512])
    except FormatError as error:
        raise FormatError(f"{member.filename}: {error}") from error


def read_agent(file: BinaryIO) -> Checkpoint:
    with _opened(file) as archive:
        parts = {
            place: _read_member(archive, member)
            for place, member in enumerate(archive.infolist())
            if member.filename == _ATTRIBUTES or member.filename.endswith(".pth")
        }

    def write(source: BinaryIO, target: BinaryIO) -> None:
        with _opened(source) as old, zipfile.ZipFile(target, "w") as new:
            new.comment = old.comment
            for place, member in enumerate(old.infolist()):
                part, repaired = parts.get(place), io.BytesIO()
                with old.open(member) as original:
                    (part.write if part and part.renames else copy)(original, repaired)  # type: ignore[arg-type]
                new.writestr(member, repaired.getvalue())

    renames = {old: new for part in parts.values() for old, new in part.renames.items()}
    obstacles = [part.obstacle for part in parts.values()]
    if any(part.model_names is not None for part in parts.values()):
        obstacles.append(pickle_repair.WHOLE_MODEL)
    obstacle = next(filter(None, obstacles), None) if renames else None
    return Checkpoint("stable-baselines3", renames, write, obstacle=obstacle)
