"""Decides which files to repair, and replaces them safely."""

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..._files import replacing
from . import formats, json_files
from .checkpoint import Checkpoint, ForeignError, copy
from .pickle_scan import FormatError

#: In a folder, an unreadable file is reported if it is named like a checkpoint.
_SUFFIXES = {".pt", ".pth", ".bin", ".ckpt", ".safetensors"}


class FileError(Exception):
    def __init__(self, path: Path, cause: object) -> None:
        reason = cause.strerror if isinstance(cause, OSError) and cause.strerror else cause
        super().__init__(f"{path}: {reason}")


@dataclasses.dataclass(frozen=True)
class Job:
    source: Path
    target: Path | None  # None repairs the source in place
    is_named: bool  # by the user or by an index, and so must be a checkpoint


@dataclasses.dataclass
class Plan:
    job: Job
    checkpoint: Checkpoint | None  # None for a folder's other files
    stamp: tuple[int, int]

    @property
    def renames(self) -> dict[str, str]:
        return self.checkpoint.renames if self.checkpoint else {}


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, FormatError) as error:
        raise FileError(path, error) from error


def jobs_for(path: Path, target: Path | None, report: Callable[[FileError], None]) -> list[Job]:
    if not path.is_dir():
        return [Job(path, target, is_named=True)]
    found = []
    for folder, subfolders, names in os.walk(
        path, onerror=lambda error: report(FileError(error.filename, error))
    ):
        subfolders.sort()
        for source in (Path(folder, name) for name in sorted(names)):
            if source.suffix != ".partial":  # left by a run that was killed
                found.append(Job(source, target and target / source.relative_to(path), False))
    return found


def _shards_of(index: Path) -> list[str]:
    try:
        return json_files.shards_of(index)
    except (OSError, FormatError):  # its own job reports that
        return []


def grouped(jobs: list[Job]) -> list[list[Job]]:
    """An index and its shards are repaired together or not at all, whichever of them was named."""
    remaining = {job.source.absolute(): job for job in jobs}
    groups = []
    for folder in dict.fromkeys(source.parent for source in remaining):
        for index in filter(json_files.is_index, sorted(folder.glob("*.json"))):
            members = [*(folder / name for name in _shards_of(index)), index]
            named = [remaining.pop(member) for member in members if member in remaining]
            if len(members) == 1 or not named:
                groups += [[job] for job in named]
                continue
            given = {job.source.name: job.target for job in named}
            home, away = named[0].source.parent, named[0].target
            groups.append(
                [
                    Job(home / m.name, given.get(m.name, away and away.parent / m.name), True)
                    for m in members
                ]
            )
    return groups + [[job] for job in remaining.values()]


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def plan(job: Job) -> Plan:
    with blaming(job.source):
        stamp = _stamp(job.source)
        if not job.source.is_file():
            raise FormatError("it is not a regular file")
        if job.target is not None and job.target.exists() and not job.target.samefile(job.source):
            raise FormatError(f"{job.target} exists already, and is not overwritten")
        try:
            return Plan(job, formats.read(job.source), stamp)
        except ForeignError:
            if job.is_named or job.source.suffix in _SUFFIXES:
                raise
        return Plan(job, None, stamp)


def _copy_ownership(source: Path, file: Any) -> None:
    status = source.stat()
    if hasattr(os, "fchown"):
        with contextlib.suppress(PermissionError):  # only root may give a file away
            os.fchown(file.fileno(), -1, status.st_gid)
            os.fchown(file.fileno(), status.st_uid, -1)
    shutil.copymode(source, file.name)


def carry_out(plans: list[Plan], watched: Callable[[Any, Plan], Any]) -> None:
    """Every new file is whole and on disk before the first takes its place.

    `watched` is a context manager around a source that is being read, for a progress bar.
    """
    with blaming(plans[0].job.source), contextlib.ExitStack() as replacements:
        for each in plans:
            source, target = each.job.source, each.job.target
            if target is None or target.exists():
                target = source.resolve()  # a link stays a link
                if not each.renames:
                    continue
            with blaming(source), open(source, "rb") as original, watched(original, each) as read:
                target.parent.mkdir(parents=True, exist_ok=True)
                file = replacements.enter_context(replacing(target, mode=0o600))
                write = each.checkpoint.write if each.checkpoint and each.renames else copy
                write(read, file)
                file.flush()
                os.fsync(file.fileno())
                _copy_ownership(source, file)
                if _stamp(source) != each.stamp:
                    raise FormatError("another program changed it during the repair")
