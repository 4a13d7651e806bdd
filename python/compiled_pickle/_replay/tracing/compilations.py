"""What the hooks within one compilation of a frame share."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from ..._kernels.inductor.notes import Graph
from ..payload import Frame


@dataclasses.dataclass
class Compilation:
    #: Whether the frame's trace is followed and its guards are translated.
    is_captured: bool
    #: Takes the trace and the steps, and raises if the frame is not to be stored.
    check: Callable[..., None] = lambda *_: None

    # `capture.py` fills in the rest.
    graph: Graph | None = None
    #: Returns the frame's name, code and arguments, without a body.
    about: Any = None
    guard_count: int = 0
    function: Any = None  # by which the bytecode runs its graph
    frame: Frame | None = None
    backward: Callable[[], Any] | None = None
    error: Exception | None = None  # why the frame cannot be stored


current = contextvars.ContextVar[Compilation | None]("compiled_pickle.compilation", default=None)


@contextlib.contextmanager
def under_way(compilation: Compilation) -> Iterator[None]:
    token = current.set(compilation)
    try:
        yield
    finally:
        current.reset(token)
