"""What one run of the compiler leaves that could spare another process that run."""

import dataclasses
from typing import Any

from .versions import release

#: The first torch whose caches the hooks in `inductor.py` are known to fit.
FIRST_VERSION = (2, 13)


def is_supported() -> bool:
    return release() >= FIRST_VERSION


@dataclasses.dataclass(eq=False)
class Graph:
    """One frame as Dynamo compiled it for one kind of input, with its backward pass."""

    frame: str
    has_grad: bool
    threads: int
    gpu: str | None = None  # the architecture, if it runs on one
    #: Inductor's and AOTAutograd's cache entries: generated source, but nothing built from it.
    artifacts: set[tuple[str, str, bytes]] = dataclasses.field(default_factory=set)
    #: Each C++ kernel's shared library, by a digest of its source and flags.
    libraries: dict[str, bytes] = dataclasses.field(default_factory=dict)
    #: Which sizes of each input Dynamo took to be dynamic.
    sizes: dict[str, Any] = dataclasses.field(default_factory=dict)
