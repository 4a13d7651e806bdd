"""Turns the graphs of one compiled object into payloads, and payloads back into graphs."""

import functools
import pickle
import warnings
from pathlib import Path
from typing import Any

from .. import _patching
from . import bundle, store
from .bundle import Stored
from .inductor import entries, triton_kernels
from .inductor.notes import FEATURE, Graph
from .patches import KERNELS_LOADED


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
    if not _patching.is_on(FEATURE):  # what was noted may be incomplete
        return []
    graphs = (graph for graph in store.graphs_of(kernels) if graph.artifacts or graph.libraries)
    return list(filter(_read_libraries, graphs))


def _stored(graph: Graph) -> Stored:
    return Stored(
        graph.frame,
        graph.has_grad,
        graph.threads,
        graph.gpu,
        tuple(sorted({*graph.artifacts, *triton_kernels.tuning_artifacts(graph)})),
        tuple((k, v) for k, v in sorted(graph.libraries.items()) if isinstance(v, bytes)),
        pickle.dumps(graph.sizes),
        **{name: getattr(graph, name) for name in Stored._field_defaults},
    )


# The layers of a model that were compiled one by one then share one copy in the pickle.
_pack = functools.lru_cache(maxsize=4)(bundle.pack)


@functools.lru_cache(maxsize=256)
def _identity(stored: Stored) -> tuple[Any, ...]:
    libraries = tuple(key for key, _ in stored.libraries)
    run = stored.frame, stored.has_grad, stored.threads, stored.gpu_name
    return run, entries.identity(stored.artifacts), libraries


def pack(kernels: store.Kernels) -> list[bytes]:
    """Return this host's payloads, one for the CPU and one for each kind of GPU, and then those of
    other hosts. Of two builds of one graph the later is taken, as it may be tuned."""
    own = list(map(_stored, keepable_graphs(kernels)))
    borrowed = set(map(_identity, kernels.borrowed))
    by_gpu: dict[Any, dict[Any, Stored]] = {}
    for stored in (*kernels.loaded, *own):
        if (identity := _identity(stored)) not in borrowed:
            # A graph that is all Triton is kept apart from those that need this host's CPU.
            is_mixed = bool(stored.gpu and stored.libraries)
            kind = (stored.gpu, stored.gpu_name, stored.triton, is_mixed)
            by_gpu.setdefault(kind, {})[identity] = stored
    return [*(_pack(tuple(graphs.values())) for graphs in by_gpu.values()), *kernels.foreign]


def _offer_to_all(graphs: list[Stored], *, is_foreign: bool) -> None:
    """Let loaded graphs serve any model of their architecture."""
    _patching.announce(KERNELS_LOADED)
    if not is_foreign:
        store.proven_compilers.update(graph.toolchain for graph in graphs)
    for name in {graph.signature for graph in graphs if graph.signature}:
        store.carry(name, (graph for graph in graphs if graph.signature == name))


def unpack(kernels: store.Kernels, payload: bytes) -> str | None:
    """Add a payload to `kernels`. Return the reason if this host cannot use it.

    A payload from another kind of host is kept as it is even if it fits. Packed again here, it
    would be refused by a host like its own that lacks a feature of this one.
    """
    try:
        graphs, reason = bundle.unpack(payload), None
        is_foreign = not bundle.is_from_this_host(payload)
    except bundle.UnusableError as error:
        graphs, reason = [], str(error)
        is_foreign = not isinstance(error, bundle.DamagedError)
    kernels.loaded = list(dict.fromkeys([*kernels.loaded, *graphs]))
    if is_foreign and payload not in kernels.foreign:
        kernels.foreign.append(payload)
        kernels.borrowed.update(graphs)
    if kernels.is_kept and graphs:  # otherwise they only pass through, on their way to a file
        _offer_to_all(graphs, is_foreign=is_foreign)
    return reason
