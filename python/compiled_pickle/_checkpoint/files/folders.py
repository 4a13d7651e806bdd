"""Lists the files under a path. Linked folders are followed, and each folder is entered once."""

import collections
import dataclasses
import os
from pathlib import Path

from . import links
from .repair import FileError, Job, blaming


@dataclasses.dataclass
class Listing:
    jobs: list[Job] = dataclasses.field(default_factory=list)
    errors: list[FileError] = dataclasses.field(default_factory=list)
    #: Links to a folder above the one that was named, which are not followed.
    upward: list[Path] = dataclasses.field(default_factory=list)
    #: For --output: each further path to a folder, with the one where its copy is.
    aliases: dict[Path, Path] = dataclasses.field(default_factory=dict)


def _job(source: Path, target: Path | None, is_named: bool) -> Job:
    is_same = target is not None and links.location(target) == links.location(source)
    return Job(source, None if is_same else target, is_named)


def listed(path: Path, target: Path | None) -> Listing:
    if not os.path.isdir(path):
        return Listing([_job(path, target, is_named=True)])
    listing, above = Listing(), links.real(path).parents
    entered: dict[Path, Path] = {}
    pending = collections.deque([Path()])
    while pending:
        relative = pending.popleft()
        folder = path / relative
        if (real := links.real(folder)) in above:
            listing.upward.append(folder)
        elif (first := entered.setdefault(real, relative)) != relative:
            if target and links.real(target) != links.real(path):
                listing.aliases[target / relative] = target / first
        else:
            try:
                with blaming(folder):
                    names = sorted(os.listdir(folder))
            except FileError as error:
                listing.errors.append(error)
                continue
            subfolders = {name for name in names if os.path.isdir(folder / name)}
            listing.jobs += [
                _job(folder / name, target and target / relative / name, is_named=False)
                for name in names
                if name not in subfolders and not name.endswith(".partial")  # left by a kill
            ]
            # Links wait, so that a folder is entered by its own name if it has one here.
            linked = {name for name in subfolders if os.path.islink(folder / name)}
            pending.extend(relative / name for name in sorted(linked))
            pending.extendleft(
                relative / name for name in sorted(subfolders - linked, reverse=True)
            )
    return listing


def link_copy(alias: Path, copy: Path) -> None:
    """Give the output the link that the original had, to the folder's one copy."""
    with blaming(alias):
        if copy.is_dir() and links.real(alias) != links.real(copy):
            alias.parent.mkdir(parents=True, exist_ok=True)
            alias.symlink_to(os.path.relpath(links.real(copy), links.real(alias.parent)))
