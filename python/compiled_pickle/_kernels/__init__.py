"""Compiled kernels that travel in a pickle, or in a file of their own."""

from collections.abc import Callable
from typing import Any, Protocol

from .._core import Record


class FrameStore(Protocol):
    """What `skip_tracing` stores beside a record's kernels. `_replay/storing.py` implements it."""

    def is_frames(self, stored: object, /) -> bool: ...

    def own_frames(self, record: Record) -> Any: ...

    def pack(self, record: Record) -> list[bytes]: ...

    def unpack(self, record: Record, stored: bytes) -> str | None: ...


#: `_features.py` sets it, as this folder may not import `_replay`.
frame_store: Callable[[], FrameStore]
