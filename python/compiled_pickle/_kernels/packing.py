"""Turns the graphs of one compiled object into payloads, and payloads back into graphs."""

import functools
import pickle
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .. import _patches
from .._torch.inductor.notes import FEATURE, Graph
from . import bundle, store
from .bundle import Stored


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


def keepable_graphs(kernels: store.Kernels) -> list[Graph]:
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


def pack(kernels: store.Kernels) -> list[bytes]:
    """Return a payload of this host's graphs, if there are any, and those of other hosts."""
    own = list(map(_stored, keepable_graphs(kernels)))
    unique: dict[Any, Stored] = {}
    for stored in (*kernels.loaded, *own):
        unique.setdefault((stored.frame, stored.artifacts, stored.libraries), stored)
    payloads = [_pack(tuple(unique.values()))] if unique else []
    return [*payloads, *kernels.foreign]


def unpack(kernels: store.Kernels, payloads: Iterable[bytes]) -> list[str]:
    """Add the payloads to `kernels`. Return the reason for each that this host cannot use."""
    reasons = []
    for payload in payloads:
        try:
            kernels.loaded += bundle.unpack(payload)
        except bundle.UnusableError as error:
            reasons.append(str(error))
            if not isinstance(error, bundle.DamagedError):
                kernels.foreign.append(payload)
    if kernels.loaded:
        _patches.announce(_patches.Event.KERNELS_LOADED)
    return reasons
