"""The graphs that this process knows of."""

import dataclasses

from .._core import Record
from .._torch.inductor.notes import Graph
from .bundle import Stored


@dataclasses.dataclass
class Kernels:
    """What a record knows of its kernels."""

    is_kept: bool = False
    signatures: dict[str, None] = dataclasses.field(default_factory=dict)
    loaded: list[Stored] = dataclasses.field(default_factory=list)
    foreign: list[bytes] = dataclasses.field(default_factory=list)  # for other hosts


#: Every graph that this process has compiled, by signature. No model is kept alive by it.
compiled: dict[str, list[Graph]] = {}
#: Loaded graphs for code that is compiled under another record than the one that brought them.
carried: dict[str, list[Stored]] = {}


def kernels_of(record: Record) -> Kernels:
    if record.kernels is None:
        record.kernels = Kernels()
    return record.kernels
