"""keep_kernels(), and what becomes of kernels on their way into and out of a pickle.

Stored pickles name `load_kernels`.
"""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from .. import _patching, _settings
from .._core import Record
from .._pickling.inspection import compiled_parts
from . import bundle, carriers, frame_store, inductor, packing
from .inductor.notes import FEATURE
from .serving import warn_of_recompiling
from .signatures import signature
from .store import kernels_of

T = TypeVar("T")


def payloads_of(record: Record, *, skip_tracing: bool = False) -> list[bytes]:
    """Return all that a pickle or a file stores of a record's kernels."""
    frames = frame_store().pack(record) if skip_tracing else []  # first, as that may add a kernel
    return [*packing.pack(kernels_of(record)), *frames]


def add_payloads(record: Record, payloads: Iterable[bytes]) -> list[str]:
    """Let stored kernels serve a record. Return the reason for each payload that cannot."""
    kernels, frames, reasons = kernels_of(record), frame_store(), []
    for payload in payloads:
        kernels.is_loaded = True
        if frames.is_frames(payload):
            reasons.append(frames.unpack(record, payload))
        else:
            reasons.append(packing.unpack(kernels, payload))
    return list(filter(None, reasons))


def serve(payloads: Mapping[Record, Iterable[bytes]]) -> None:
    """Give each record its payloads, to keep. Warn if one is damaged, or if none fits this host."""
    reasons = []
    for record, stored in payloads.items():
        kernels_of(record).is_kept = True
        reasons += add_payloads(record, stored)
    if (damaged := str(bundle.DamagedError())) in reasons:
        warn_of_recompiling(damaged)
    elif reasons and not any(kernels_of(record).loaded for record in payloads):
        warn_of_recompiling(reasons[0])


def reduce_kernels(record: Record) -> tuple[Any, ...] | None:
    if not kernels_of(record).is_kept:
        return None
    payloads = payloads_of(record, skip_tracing=kernels_of(record).skips_tracing)
    return load_kernels, (Record(record.kind, record.arguments), *payloads)


def load_kernels(record: Record, *payloads: bytes) -> Record:
    """Attach stored kernels to a record. Nothing is written or run until the first call."""
    if record.kind == "compile" and _settings.current.load_kernels:
        serve({record: payloads})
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
