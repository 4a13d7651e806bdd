"""Unpacks native code only where no other user can replace it."""

import os
import stat
from pathlib import Path

import xxhash

from .._files import replacing
from . import inductor
from .bundle import UnusableError


def _is_own_group(gid: int) -> bool:
    """Whether the user is alone in the group. Many systems then let that group write."""
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(gid), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    return group.gr_name == user.pw_name and set(group.gr_mem) <= {user.pw_name}


def _check_private(folder: Path, *, may_be_sticky: bool) -> None:
    status = folder.stat()
    shared = status.st_mode & stat.S_IWOTH or (
        status.st_mode & stat.S_IWGRP and not _is_own_group(status.st_gid)
    )
    # In a sticky folder, such as /tmp, others can add entries but cannot replace ours.
    if status.st_uid not in (0, os.geteuid()) or (
        shared and not (may_be_sticky and status.st_mode & stat.S_ISVTX)
    ):
        raise UnusableError(
            f"other users can write to {folder}; set TORCHINDUCTOR_CACHE_DIR to a private folder"
        )


def private_folder() -> Path:
    """Return our folder in Inductor's cache, once that and all that leads to it are checked."""
    root = inductor.cache_folder().resolve()
    for parent in root.parents:
        _check_private(parent, may_be_sticky=True)
    own = root / "compiled_pickle"
    for folder in (root, own):
        folder.mkdir(mode=0o700, exist_ok=True)
        _check_private(folder, may_be_sticky=False)
    return own


def unpack_library(folder: Path, library: bytes) -> Path:
    """Write a library under the digest of its content. Many processes may do so at once."""
    path = folder / f"{xxhash.xxh3_128_hexdigest(library)}.so"
    if not path.is_file() or path.read_bytes() != library:
        with replacing(path, mode=0o700) as file:
            file.write(library)
    return path
