"""Notices that a run writes through a file which the program opened for it.

`open(path, "w")` has emptied that file, so a hit would leave it empty.
"""

import contextlib
import io
import os
from typing import Any

from .outside.inputs import Ignored, shown
from .outside.places import is_noisy_name

_FILE_TYPES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)


def _position(file: Any) -> int | None:
    """None unless it is open for writing from its start. A file that is appended to is a log."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        is_named = isinstance(file.name, str | os.PathLike) and os.path.isfile(file.name)
        if is_named and file.writable() and "a" not in file.mode:
            return int(file.tell())
    return None


class OpenOutputs:
    """Made as a run begins, from the objects that its key read."""

    def __init__(self, reached: list[Any]) -> None:
        self._files = [(each, _position(each)) for each in reached if type(each) in _FILE_TYPES]

    def written(self) -> str | None:
        """Return the name of one that has been written to since."""
        for file, before in self._files:
            if before is not None and _position(file) != before:
                path = os.fsencode(file.name)
                if not is_noisy_name(os.path.basename(path)) and not Ignored().path(path):
                    return shown(path)
        return None
