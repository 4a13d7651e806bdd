"""The small text files that this package keeps beside a cache's entries."""

from pathlib import Path

from .._files import replacing


def read(path: Path) -> str | None:
    """None if there is no such file, and "" if there is one that cannot be read."""
    try:
        return path.read_text("ascii")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError):
        return ""


def write(path: Path, text: str) -> None:
    if read(path) != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(text.encode("ascii"))
