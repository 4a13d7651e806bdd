"""The result of reading any kind of checkpoint: its keys to repair, and a writer for the copy.

Tensors are never decoded: their bytes are copied as they are.
"""

import dataclasses

from .pickle_scan import Scan
from .streams import Writer


@dataclasses.dataclass
class Checkpoint:
    format: str
    renames: dict[str, str]
    write: Writer
    scan: Scan | None = None  # which can be used only while the file is open
    obstacle: str | None = None  # why the renames must not be made
    has_weights: bool = True  # if not, its names refer to the weights in another file
    #: The names within the wrappers of a whole pickled model, if there is one. They cannot change.
    model_names: frozenset[str] | None = None
    #: The prefixed names that it defines, such as the keys of its tensors.
    names: frozenset[str] = frozenset()
    #: Strings that look like prefixed names or patterns, but stay, as they refer to none.
    unmatched: frozenset[str] = frozenset()
