"""At each compilation, remembers the new graph and offers Inductor the loaded ones."""

import pickle
import warnings
from collections.abc import Callable
from typing import Any

from .. import _settings
from .._core import Record
from .._torch import inductor
from .._torch.inductor import notes
from .._torch.inductor.notes import Graph, Note
from . import bundle, folders, store
from .bundle import Stored
from .signatures import signature
from .store import kernels_of

_served: dict[Stored, Graph] = {}
_said: set[str] = set()


def say_once(reason: str) -> None:
    if reason not in _said:
        _said.add(reason)
        warnings.warn(
            f"compiled_pickle: recompiling, not using loaded kernels: {reason}", stacklevel=3
        )


def _serve(stored: Stored) -> Graph:
    if stored not in _served:
        folder = folders.private_folder()
        paths = {key: folders.unpack_library(folder, library) for key, library in stored.libraries}
        inductor.serve(stored.artifacts, paths)
        sizes = pickle.loads(stored.sizes)
        _served[stored] = Graph(stored.frame, stored.has_grad, stored.threads, sizes=sizes)
    return _served[stored]


def _on_compile(record: Record, original: Any, note: Note) -> list[Graph]:
    kernels, name, graph = kernels_of(record), signature(record, original), note.graph
    store.add(record, name, note)
    loaded = [*kernels.loaded, *store.carried.get(name, ())]
    if not loaded or not _settings.current.load_kernels:
        return []
    if inductor.is_bound_to_threads(record.arguments):
        counts = sorted({stored.threads for stored in loaded})
        loaded = [stored for stored in loaded if stored.gpu or stored.threads == graph.threads]
        if not loaded:
            say_once(
                f"they were built for {counts} threads, and torch uses {graph.threads} here; "
                "compile with options={'cpp.dynamic_threads': True} to serve any number"
            )
    try:
        return list(map(_serve, loaded))
    except (bundle.UnusableError, OSError) as error:
        say_once(str(error))
        return []


def begin_graph(initialise: Callable[..., None], output: Any, /, *args: Any, **kwargs: Any) -> None:
    initialise(output, *args, **kwargs)
    notes.begin(output, _on_compile)
