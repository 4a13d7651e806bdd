"""keep_kernels(), and what becomes of kernels on their way into and out of a pickle.

Stored pickles name `load_kernels`.
"""

import functools
import pickle
import warnings
from pathlib import Path
from typing import Any, TypeVar

from .. import _patches, _settings
from .._compiled import compiled_parts
from .._core import Record
from .._torch import inductor
from .._torch.inductor.notes import FEATURE, Graph
from . import bundle, carriers, store
from .bundle import Stored
from .serving import say_once
from .signatures import signature
from .store import kernels_of

T = TypeVar("T")


def _read_libraries(graph: Graph) -> bool:
    """Read a graph's libraries into memory. Return False, with a warning, if one is gone."""
    try:
        for key, library in list(graph.libraries.items()):
            if isinstance(library, Path):
                graph.libraries[key] = library.read_bytes()
    except OSError as error:
        warnings.warn(
            f"the kernels of {graph.frame} are not kept, as Inductor's cache no longer has them "
            f"({error}). Call keep_kernels before the cache is cleared",
            stacklevel=3,
        )
        return False
    return True


def _keepable_graphs(kernels: store.Kernels) -> list[Graph]:
    if not _patches.is_on(FEATURE):  # what was noted may be incomplete
        return []
    graphs = (graph for graph in store.graphs_of(kernels) if graph.artifacts or graph.libraries)
    return list(filter(_read_libraries, graphs))


def _stored(graph: Graph) -> Stored:
    return Stored(
        graph.frame,
        graph.has_grad,
        graph.threads,
        graph.gpu,
        tuple(sorted(graph.artifacts)),
        tuple((k, v) for k, v in sorted(graph.libraries.items()) if isinstance(v, bytes)),
        pickle.dumps(graph.sizes),
    )


# The layers of a model that were compiled one by one then share one copy in the pickle.
_pack = functools.lru_cache(maxsize=4)(bundle.pack)


def reduce_kernels(record: Record) -> tuple[Any, ...] | None:
    kernels = kernels_of(record)
    if not kernels.is_kept:
        return None
    own = list(map(_stored, _keepable_graphs(kernels)))
    unique: dict[Any, Stored] = {}
    for stored in (*kernels.loaded, *own):
        unique.setdefault((stored.frame, stored.artifacts, stored.libraries), stored)
    payloads = [_pack(tuple(unique.values()))] if unique else []
    return load_kernels, (Record(record.kind, record.arguments), *payloads, *kernels.foreign)


def load_kernels(record: Record, *payloads: bytes) -> Record:
    """Attach stored kernels to a record. Nothing is written or run until the first call."""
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
        _patches.announce(_patches.Event.KERNELS_LOADED)
    elif reasons:
        say_once(reasons[0])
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
    if not _patches.is_on(FEATURE):
        warnings.warn(f"new kernels are not kept: the feature '{FEATURE}' is off", stacklevel=2)
    for part in found:
        kernels = kernels_of(part.record)
        kernels.is_kept = True
        kernels.signatures[signature(part.record, part.original)] = None
        _keepable_graphs(kernels)
    carriers.attach(obj)
    return obj
