"""keep_kernels(), and what becomes of kernels on their way into and out of a pickle.

Stored pickles name `load_kernels`.
"""

import functools
import pickle
import warnings
from typing import Any, TypeVar

from .. import _core, _settings
from .._compiled import compiled_parts
from .._core import Record
from .._hooks import when_imported
from .._torch import inductor
from .._torch.inductor.notes import Graph
from .._torch.versions import allow_as
from . import bundle, carriers, store
from .bundle import Stored
from .serving import on_compile, say_once
from .signatures import signature
from .store import kernels_of

T = TypeVar("T")


def _stored(graph: Graph) -> Stored:
    return Stored(
        graph.frame,
        graph.has_grad,
        graph.threads,
        graph.gpu,
        tuple(sorted(graph.artifacts)),
        tuple(sorted(graph.libraries.items())),
        pickle.dumps(graph.sizes),
    )


# The layers of a model that were compiled one by one then share one copy in the pickle.
_pack = functools.lru_cache(maxsize=4)(bundle.pack)


def _reduce_kernels(record: Record) -> tuple[Any, ...] | None:
    kernels = kernels_of(record)
    if not kernels.is_kept:
        return None
    own = [
        _stored(g)
        for name in kernels.signatures
        for g in store.compiled.get(name, ())
        if g.artifacts or g.libraries
    ]
    unique: dict[Any, Stored] = {}
    for stored in (*kernels.loaded, *own):
        unique.setdefault((stored.frame, stored.artifacts, stored.libraries), stored)
    payloads = [_pack(tuple(unique.values()))] if unique else []
    return load_kernels, (Record(record.kind, record.arguments), *payloads, *kernels.foreign)


def load_kernels(record: Record, *payloads: bytes) -> Record:
    """Nothing is written or run until the first call."""
    if record.kind != "compile" or not _settings.current.load_kernels:
        return record
    kernels, reasons = kernels_of(record), []
    kernels.is_kept = True
    for payload in payloads:
        try:
            kernels.loaded += bundle.unpack(payload)
        except bundle.UnusableError as error:
            reasons.append(str(error))
            if not isinstance(error, bundle.DamagedError):
                kernels.foreign.append(payload)
    if kernels.loaded:
        inductor.expect_kernels()
    elif reasons:
        say_once(reasons[0])
    return record


def _ignore_kernels(record: Record, *payloads: object) -> Record:
    """What weights_only=True calls in place of `load_kernels`."""
    return record


def keep_kernels(obj: T) -> T:
    """Make every later pickle of `obj` carry the kernels compiled for it by then. Returns `obj`.

    It may be called before or after `obj` has run. A process that loads the pickle starts on those
    kernels if they fit its host, and otherwise says why and compiles its own.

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
    for part in found:
        kernels = kernels_of(part.record)
        kernels.is_kept = True
        kernels.signatures[signature(part.record, part.original)] = None
    carriers.attach(obj)
    return obj


def install() -> None:
    _core.bind(reduce_kernels=_reduce_kernels, reduce_carrying=carriers.reduce_carrying)
    inductor.watch(on_compile)
    stand_ins: dict[str, Any] = {
        bundle.LOADER: _ignore_kernels,
        f"{carriers.__name__}.load_carrier": carriers.ignore_carrier,
    }
    when_imported("torch", "ignoring kernels under weights_only", lambda _: allow_as(stand_ins))
