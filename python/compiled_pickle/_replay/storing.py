"""Turns a record's frames into a payload, and a payload back into frames."""

import collections
import functools
from typing import Any

from .. import _patching
from .._core import Record
from .._kernels import bundle, store
from .._kernels.signatures import signature
from .._kernels.store import kernels_of
from . import FEATURE, compiled_frames, log, payload
from .payload import Frame
from .payload import is_frames as is_frames

#: The most frames that are kept of one function, the latest. Others may be for earlier code.
MAX_VERSIONS = 64


def own_frames(record: Record) -> list[Frame]:
    if not _patching.is_on(FEATURE):  # what was noted may be incomplete
        return []
    return list(filter(None, map(compiled_frames.frame_of, store.graphs_of(kernels_of(record)))))


@functools.lru_cache(maxsize=256)
def _say_refused(name: str, refusal: str) -> None:
    log.warning("%s cannot skip tracing, as %s", name, refusal)


def pack(record: Record) -> list[bytes]:
    replay = kernels_of(record).replay
    loaded = [frame for frame, is_own in replay.frames.items() if is_own] if replay else []
    counts: collections.Counter[str] = collections.Counter()
    kept = []
    for frame in dict.fromkeys(reversed([*loaded, *own_frames(record)])):
        counts[frame.code] += 1
        if counts[frame.code] <= MAX_VERSIONS:
            kept.append(frame)
        if frame.refusal:
            _say_refused(frame.name, frame.refusal)
    return [payload.pack(reversed(kept))] if kept else []


def unpack(record: Record, stored: bytes) -> str | None:
    """Let the frames serve a record. Return the reason if they cannot."""
    kernels, reason = kernels_of(record), None
    try:
        frames, is_own = payload.unpack(stored)
    except bundle.DamagedError as error:
        kernels.frames_fault = str(error)
        return str(error)
    except bundle.UnusableError as error:
        reason, is_own = str(error), isinstance(error, payload.OutdatedError)
        kernels.frames_fault = reason
    else:
        from .dispatch import Replay  # which needs the torch that the frames were stored by

        kernels.replay = kernels.replay or Replay(record)
        kernels.replay.add(frames, is_own=is_own)
    if not is_own and stored not in kernels.foreign:
        kernels.foreign.append(stored)
    kernels.skips_tracing = True
    return reason


def adopt_carried(record: Record, original: Any) -> None:
    """Give a record the frames that a carrier has brought for what it compiles."""
    kernels = kernels_of(record)
    if kernels.replay is not None:
        return
    if carrier := store.carried_frames.get(signature(record, original)):
        from .dispatch import Replay

        kernels.loaded += kernels_of(carrier).loaded
        kernels.replay = Replay(record)
        for frame, is_own in kernels_of(carrier).replay.frames.items():
            kernels.replay.add([frame], is_own=is_own)
