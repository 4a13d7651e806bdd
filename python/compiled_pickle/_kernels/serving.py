"""At each compilation, remembers the new graph and offers Inductor the loaded ones."""

import pickle
import warnings
from collections.abc import Callable
from typing import Any

from .. import _settings
from .._core import Record
from . import bundle, fallbacks, folders, host, inductor, store
from .bundle import Stored
from .inductor import entries, gpus, libraries, notes, toolchain, triton_kernels, uncovered
from .inductor.notes import Graph, Note
from .signatures import signature
from .store import kernels_of

_served: dict[Stored, Graph] = {}
_said: set[str] = set()


def warn_of_recompiling(reason: str) -> None:
    if reason not in _said:
        _said.add(reason)
        warnings.warn(
            f"compiled_pickle: recompiling, not using loaded kernels: {reason}", stacklevel=3
        )


def _serve(stored: Stored) -> Graph | None:
    """Offer a loaded graph to Inductor. Return None, with a warning, if it cannot be linked."""
    if stored not in _served:
        try:
            folder = folders.private_folder()
            paths = {key: folders.unpack_library(folder, code) for key, code in stored.libraries}
            libraries.serve(paths)  # first, so that no entry is served if one does not link
            entries.serve(stored.artifacts)
        except (bundle.UnusableError, OSError) as error:
            warn_of_recompiling(str(error))
            return None
        if paths and stored.toolchain in store.proven_compilers:
            toolchain.probe_as_proven(stored.toolchain)
        _served[stored] = Graph(
            *stored[:4],
            artifacts=set(stored.artifacts),
            sizes=pickle.loads(stored.sizes),
            gpu_name=stored.gpu_name,
            triton=stored.triton,
        )
    return _served[stored]


def _on_compile(record: Record, original: Any, note: Note) -> list[Graph]:
    """Remember a new graph, and return the loaded ones that may serve it."""
    kernels, graph = kernels_of(record), note.graph
    graph.signature = signature(record, original)
    store.add(record, graph.signature, note)
    offered = dict.fromkeys([*kernels.loaded, *store.carried.get(graph.signature, ())])
    loaded = sorted(offered, key=kernels.borrowed.__contains__)  # another CPU's may be slower
    graph.is_bound_to_threads = inductor.is_bound_to_threads(record.arguments)
    if not (loaded or kernels.is_loaded) or not _settings.current.load_kernels:
        return []
    note.kernels, kernels.thread_fault = kernels, ""
    if loaded and graph.is_bound_to_threads:
        counts = sorted({stored.threads for stored in loaded})
        loaded = [stored for stored in loaded if stored.gpu or stored.threads == graph.threads]
        if not loaded:
            kernels.thread_fault = (
                f"they were built for {counts} threads, and torch uses {graph.threads} here; "
                "compile with options={'cpp.dynamic_threads': True} to serve any number"
            )
            if uncovered.has_compiler():
                warn_of_recompiling(kernels.thread_fault)
    return list(filter(None, map(_serve, loaded)))


def begin_graph(initialise: Callable[..., None], output: Any, /, *args: Any, **kwargs: Any) -> None:
    initialise(output, *args, **kwargs)
    notes.begin(output, _on_compile)


def _on_gpu(note: Note, device: Any) -> None:
    """Note the graph's GPU, and offer it the loaded binaries. Warn if none fits."""
    here = libraries.for_gpu(note.graph, device)
    built = [graph for graph in note.candidates if graph.gpu]
    # Another GPU of the same architecture needs its own source, but can often run the binaries.
    for graph in (graph for graph in built if graph.gpu == here.gpu):
        triton_kernels.emit_binaries(graph, device)
    reasons = [host.gpu_misfit(graph, here) if graph.gpu_name else None for graph in built]
    if reasons and all(reasons):
        warn_of_recompiling(str(reasons[0]))


def compile_for_devices(
    compile_fx: Callable[..., Any], /, model_: Any, example_inputs_: Any, *args: Any, **kwargs: Any
) -> Any:
    """Wraps `compile_fx`. Loading touches no device, so only here is a GPU's fit known."""
    if (note := notes.current()) is None:
        return compile_fx(model_, example_inputs_, *args, **kwargs)
    devices = gpus.devices_of(model_, example_inputs_)
    for device in sorted((d for d in devices if d.type not in ("cpu", "meta")), key=str):
        _on_gpu(note, device)
    note.is_on_cpu = note.graph.gpu is None
    if note.candidates and all((not g.gpu) != note.is_on_cpu for g in note.candidates):
        built, here = ("a GPU", "the CPU") if note.is_on_cpu else ("the CPU", "a GPU")
        warn_of_recompiling(f"they were built for {built}, and the model runs on {here}")
    note.graph.is_bound_to_threads &= any(device.type == "cpu" for device in devices)
    compiled = fallbacks.forward_or_eager(
        note, model_, lambda: compile_fx(model_, example_inputs_, *args, **kwargs)
    )
    note.graph.toolchain = toolchain.proven_compiler()
    return compiled
