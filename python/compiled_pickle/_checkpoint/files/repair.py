"""Plans the repair of a file, and replaces files safely."""

import contextlib
import dataclasses
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ..._files import replacing
from . import formats, links, side_files, streams
from .checkpoint import Checkpoint
from .errors import ForeignError, FormatError
from .names import Renamer

#: In a folder, an unreadable file is reported if it is named like a checkpoint.
_SUFFIXES = {".pt", ".pth", ".bin", ".ckpt", ".safetensors"}
_FILE_ERRORS = (OSError, FormatError, MemoryError)


class FileError(Exception):
    def __init__(self, path: Path, cause: object) -> None:
        if isinstance(cause, MemoryError):
            cause = "there is not enough memory to read it"
        reason = cause.strerror if isinstance(cause, OSError) and cause.strerror else cause
        super().__init__(f"{path}: {reason}")


@dataclasses.dataclass(frozen=True)
class Job:
    source: Path
    target: Path | None  # None repairs the source in place
    is_named: bool  # by the user or by an index, and so must be a checkpoint


@dataclasses.dataclass(eq=False)
class Plan:
    job: Job
    stamp: tuple[int, ...] = ()
    checkpoint: Checkpoint | None = None  # None for a file that is passed over
    foreign: str | None = None  # why it is not a checkpoint; it may still list the names in one
    error: FileError | None = None
    beside: frozenset[str] = frozenset()  # the names in other files, if it refers to any

    @property
    def renames(self) -> dict[str, str]:
        return self.checkpoint.renames if self.checkpoint else {}

    @property
    def names(self) -> frozenset[str]:
        return self.checkpoint.names if self.checkpoint else frozenset()

    @property
    def unmatched(self) -> frozenset[str]:
        return self.checkpoint.unmatched if self.checkpoint else frozenset()

    @property
    def has_weights(self) -> bool:
        """Whether it holds tensors under prefixed names."""
        return bool(self.checkpoint and self.checkpoint.has_weights and self.renames)

    def read(self) -> None:
        """Read the file, and keep only its names, since a folder may have thousands of files."""
        with streams.opened(self.job.source) as file:
            found, self.foreign = _read(self, file)
        if found is None:
            self.pass_over()
        else:
            self.checkpoint = dataclasses.replace(found, write=streams.copy, scan=None)

    def learn(self, others: Renamer) -> None:
        """Read the file again if a string in it refers to a name that only others define."""
        with self.refusing():
            if others.renames(self.unmatched):
                self.beside = others.names
                self.read()

    @contextlib.contextmanager
    def refusing(self) -> Iterator[None]:
        try:
            yield
        except _FILE_ERRORS as error:
            self.refuse(error)

    def refuse(self, cause: object) -> None:
        self.error = self.error or FileError(self.job.source, cause)

    def pass_over(self) -> None:
        """Leave a file that is not a checkpoint as it is."""
        self.checkpoint = None
        if self.job.is_named or self.job.source.suffix in _SUFFIXES:
            self.refuse(self.foreign)


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except _FILE_ERRORS as error:
        raise FileError(path, error) from error


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ino


def _read(plan: Plan, file: BinaryIO) -> tuple[Checkpoint | None, str | None]:
    """Return what a file holds, and why it is not a checkpoint if it is not."""
    try:
        return formats.read(plan.job.source, file, plan.beside), None
    except ForeignError as error:
        return side_files.read(plan.job.source, file, plan.beside), str(error)


def plan(job: Job) -> Plan:
    made = Plan(job)
    with made.refusing():
        made.stamp = _stamp(job.source)
        if not job.is_named and links.is_in_store(links.location(job.source)):
            made.foreign = "it lies in a store that others share"
        else:
            made.read()
    return made


def check(plans: list[Plan]) -> None:
    """Raise the first reason why these files cannot all be repaired."""
    targets: set[Path] = set()
    has_checkpoint = not all(each.foreign for each in plans)
    for each in plans:
        if each.checkpoint and not has_checkpoint:  # settings change only with their weights
            each.pass_over()
        if each.checkpoint and each.checkpoint.obstacle:
            each.refuse(each.checkpoint.obstacle)
        if (target := each.job.target) is not None:
            if os.path.lexists(target) or target in targets:
                each.refuse(f"{target} exists already, and is not overwritten")
            targets.add(target)
        if each.error:
            raise each.error


def _copy_attributes(source: Path, file: Any) -> None:
    """Copy the owner, mode and times. Times matter as programs resume from the newest
    checkpoint."""
    status = source.stat()
    if hasattr(os, "fchown"):
        with contextlib.suppress(PermissionError):  # only root may give a file away
            os.fchown(file.fileno(), -1, status.st_gid)
            os.fchown(file.fileno(), status.st_uid, -1)
    shutil.copymode(source, file.name)
    with contextlib.suppress(PermissionError):  # some mounts let only the owner set it
        os.utime(file.name, ns=(status.st_atime_ns, status.st_mtime_ns))


@contextlib.contextmanager
def _staged(target: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `target` unless the block raises.

    No file is held open meanwhile, since a group may have more files than a process can open.
    """
    path = target.with_name(f".{target.name[:50]}.{secrets.token_hex(6)}.partial")
    try:
        yield path
        os.replace(path, target)
    finally:
        path.unlink(missing_ok=True)


def carry_out(plans: list[Plan], watched: Callable[[Any, Plan], Any]) -> None:
    """Repair a group of files. Every new file is whole and on disk before the first is moved in.

    `watched` is a context manager around a source that is being read, for a progress bar.
    """
    check(plans)
    writes = {  # a link stays a link, and the file behind it is written once
        each.job.target or links.real(each.job.source): each
        for each in plans
        if each.job.target or each.renames
    }
    with blaming(plans[0].job.source), contextlib.ExitStack() as replacements:
        # Files are moved in from last to first, so the weights change last. After a kill, only
        # weights that still have their prefixes would lead a second run to the other files.
        order = sorted(writes.items(), key=lambda w: bool(w[1].foreign or w[1].beside))
        for target, each in order:
            source = each.job.source
            with blaming(source), streams.opened(source) as original:
                found = _read(each, original)[0] if each.renames else None
                write = found.write if found else streams.copy
                original.seek(0)
                target.parent.mkdir(parents=True, exist_ok=True)
                with replacing(replacements.enter_context(_staged(target)), mode=0o600) as file:
                    with watched(original, each) as read:
                        write(read, file)
                    file.flush()
                    _copy_attributes(source, file)
        for each in writes.values():
            with blaming(each.job.source):
                if _stamp(each.job.source) != each.stamp:
                    raise FormatError("another program changed it during the repair")
