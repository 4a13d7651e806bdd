"""Decides whether the file behind a path is the user's to change."""

import os
import re
from pathlib import Path

_DIGEST = re.compile(r"(sha256[-:])?[0-9a-f]{64}")
_VERSION_CONTROL = {".git", ".dvc"}  # with git-lfs and git-annex


def real(path: Path) -> Path:
    """Unlike Path.resolve(), this does not raise for a loop of links."""
    return Path(os.path.realpath(path))


def location(path: Path) -> Path:
    """Return where the folder's entry lies, which may itself be a link."""
    return real(path.parent) / path.name


def is_in_store(path: Path) -> bool:
    """Whether the file is in a content-addressed store, which many folders may link to."""
    is_hub_blob = path.parent.name == "blobs" and (path.parent.parent / "snapshots").is_dir()
    return (
        is_hub_blob
        or _DIGEST.fullmatch(path.name) is not None
        or not _VERSION_CONTROL.isdisjoint(path.parts)
    )


def _is_visible_from(file: Path, root: Path) -> bool:
    """Whether no hidden folder, such as .cache, lies between the two."""
    return not any(part.startswith(".") for part in file.parent.relative_to(root).parts)


def refusal(path: Path, roots: set[Path]) -> str | None:
    """Say why `path` must not be repaired in place, if so. The user has named `roots`."""
    file = real(path)
    if is_in_store(file):
        where = "it lies" if file == location(path) else f"it links to {file},"
        return f"{where} in a store that others share; write a repaired copy with --output"
    above = roots.intersection(file.parents)
    if not above or (
        os.path.islink(path) and not any(_is_visible_from(file, top) for top in above)
    ):
        return (
            f"a link leads to {file}, which others may share; write a repaired copy with "
            "--output, or name that path too"
        )
    return None
