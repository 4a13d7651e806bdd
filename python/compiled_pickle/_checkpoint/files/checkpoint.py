"""What reading any kind of checkpoint file gives: its keys to repair, and a way to write a copy.

Tensors are never decoded: their bytes are copied as they are.
"""

import dataclasses
import shutil
from collections.abc import Callable
from typing import BinaryIO

from .pickle_scan import FormatError, Scan

_COPY_BYTES = 4 << 20


class ForeignError(FormatError):
    """The file is not a checkpoint at all."""


def copy(source: BinaryIO, target: BinaryIO) -> None:
    shutil.copyfileobj(source, target, _COPY_BYTES)


@dataclasses.dataclass
class Checkpoint:
    format: str
    renames: dict[str, str]
    write: Callable[[BinaryIO, BinaryIO], None]  # from the original, at its start, to a new file
    scan: Scan | None = None


def splice(start: int, end: int, replacement: bytes) -> Callable[[BinaryIO, BinaryIO], None]:
    def write(source: BinaryIO, target: BinaryIO) -> None:
        target.write(source.read(start) + replacement)
        source.seek(end)
        copy(source, target)

    return write
