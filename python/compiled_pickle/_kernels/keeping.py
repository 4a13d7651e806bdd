"""keep_kernels(), and what becomes of kernels on their way into and out of a pickle.

Stored pickles name `load_kernels`.
"""

import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

from .. import _patching, _settings
from .._core import Record
from .._pickling.inspection import compiled_parts
from . import bundle, carriers, frame_store, inductor, packing
from .inductor.notes import FEATURE
from .serving import say_once
from .signatures import signature
from .store import kernels_of

T = TypeVar("T")


def payloads_of(record: Record, *, skip_tracing: bool = False) -> list[bytes]:
    """Return all that a pickle or a file stores of a record's kernels."""
    frames = frame_store().pack(record) if skip_tracing else []  # first, as that may add a kernel
    return [*packing.pack(kernels_of(record)), *frames]


def add_payloads(record: Record, payloads: Iterable[bytes]) -> list[str]:
    """Let stored kernels serve a record. Return the reason for each payload that cannot."""
    payloads = list(payloads)
    kernels_of(record).is_loaded |= bool(payloads)
    reasons = packing.unpack(
        kernels_of(record), (p for p in payloads if not frame_store().is_frames(p))
    )
    found = (
        frame_store().unpack(record, each) for each in filter(frame_store().is_frames, payloads)
    )
    return [*reasons, *filter(None, found)]


def reduce_kernels(record: Record) -> tuple[Any, ...] | None:
    if not kernels_of(record).is_kept:
        return None
    payloads = payloads_of(record, skip_tracing=kernels_of(record).skips_tracing)
    return load_kernels, (Record(record.kind, record.arguments), *payloads)


def load_kernels(record: Record, *payloads: bytes) -> Record:
    """Attach stored kernels to a record. Nothing is written or run until the first call."""
    if record.kind != "compile" or not _settings.current.load_kernels:
        return record
    kernels_of(record).is_kept = True
    reasons = add_payloads(record, payloads)
    if str(bundle.DamagedError()) in reasons:
        say_once(str(bundle.DamagedError()))
    elif reasons and not kernels_of(record).loaded:
        say_once(reasons[0])
    return record


def keep_kernels(obj: T, *, skip_tracing: bool = False) -> T:
    """Make every later pickle of `obj` carry the kernels compiled for it by then. Returns `obj`.

    It may be called before or after `obj` has run. A process that loads the pickle starts on those
    kernels if they fit its host, and otherwise says why and compiles its own.

    Args:
        skip_tracing: Also carry what Dynamo traced, with its guards, so that a process in which
            they all hold does not trace again.

    Raises:
        ValueError: Nothing in `obj` is compiled.
    """
    found = list(compiled_parts(obj))
    if not found:
        raise ValueError(f"this {type(obj).__name__} is not compiled, so it has no kernels to keep")
    if not inductor.is_supported():
        version = ".".join(map(str, inductor.FIRST_VERSION))
        warnings.warn(f"kernels are not kept: that needs torch {version} or later", stacklevel=2)
        return obj
    if not _patching.is_on(FEATURE):
        warnings.warn(f"new kernels are not kept: the feature '{FEATURE}' is off", stacklevel=2)
    for part in found:
        kernels = kernels_of(part.record)
        kernels.is_kept, kernels.skips_tracing = True, skip_tracing
        kernels.signatures[signature(part.record, part.original)] = None
        if skip_tracing:
            frame_store().own_frames(part.record)  # while torch still holds their backward passes
        packing.keepable_graphs(kernels)
    carriers.attach(obj)
    return obj
