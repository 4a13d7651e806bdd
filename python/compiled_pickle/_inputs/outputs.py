"""The files that a run wrote and left. A hit stands only while they are as it left them."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from .. import _outside
from . import count_files, digests, inputs
from .count_files import CountLines
from .inputs import Ignored, Inputs
from .path_kinds import PathSorter

#: What a run did to a path, other than append to it.
REWRITTEN, MADE_FOLDER, REMOVED = -1, -2, -3


def _files_in(folder: bytes) -> Iterator[bytes]:
    for parent, _, names in os.walk(folder):
        yield from (os.path.join(parent, name) for name in names)


def _is_count(path: bytes, size: int, lines: CountLines) -> bool:
    with contextlib.suppress(OSError):
        return size >= 0 and os.path.isfile(path) and count_files.only_counts(path, size, lines)
    return False


def as_inputs(
    left: Mapping[bytes, int], sorter: PathSorter, ignored: Ignored, lines: CountLines
) -> Inputs:
    """Return the inputs that check a run's output files. `left` maps each real path that it wrote
    to the size before, if it only appended, or else to one of the three constants above."""
    found, files = {}, list[bytes]()
    for path, size in left.items():
        if not sorter.may_be_output(path) or ignored.path(path) or _is_count(path, size, lines):
            continue
        path_type = _outside.stamp(path)[0]
        is_removed = path_type == _outside.PATH_MISSING and size == REMOVED
        if path_type == _outside.PATH_FOLDER or is_removed:
            found[inputs.PROBE + sorter.relative(path)] = digests.of_probe(path_type)
        is_moved_here = path_type == _outside.PATH_FOLDER and size != MADE_FOLDER
        files += filter(sorter.may_be_output, _files_in(path)) if is_moved_here else [path]
    values = digests.file_values(files).items()
    return found | {inputs.OUTPUT + sorter.relative(path): value for path, value in values}
