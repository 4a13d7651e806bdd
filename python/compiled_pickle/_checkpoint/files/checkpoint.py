"""What reading any kind of checkpoint file gives: its keys to repair, and a way to write a copy.

Tensors are never decoded: their bytes are copied as they are.
"""

import dataclasses
import shutil
from collections.abc import Callable
from typing import BinaryIO

from .pickle_scan import FormatError, Scan

_COPY_BYTES = 4 << 20

#: Writes a repaired copy, from the original at its start to a new file.
Writer = Callable[[BinaryIO, BinaryIO], None]


class ForeignError(FormatError):
    """The file is not a checkpoint at all."""


def copy(source: BinaryIO, target: BinaryIO) -> None:
    shutil.copyfileobj(source, target, _COPY_BYTES)


@dataclasses.dataclass
class Checkpoint:
    format: str
    renames: dict[str, str]
    write: Writer
    scan: Scan | None = None
    obstacle: str | None = None  # why the renames must not be made
    has_weights: bool = True  # if not, its names refer to the weights in another file
    #: If it holds a whole compiled model, whose names cannot change: those within its wrappers.
    model_names: frozenset[str] | None = None


def splice(start: int, end: int, replacement: bytes) -> Writer:
    def write(source: BinaryIO, target: BinaryIO) -> None:
        target.write(source.read(start) + replacement)
        source.seek(end)
        copy(source, target)

    return write
