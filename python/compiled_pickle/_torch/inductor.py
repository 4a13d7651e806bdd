"""Watches Inductor compile, and serves it kernels that were built elsewhere. Torch 2.13 and later.

These hooks run while compiling only. They are on from the start, because keep_kernels() may be
called after a model has run.
"""

import copy
import functools
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import BuiltinFunctionType, FrameType
from typing import Any

import xxhash

from .._core import Record
from .._hooks import attempt, when_imported
from . import graph_cache, records
from .graph_cache import Graph

_FEATURE = "keeping kernels"
_NOTE = "_compiled_pickle_note"  # on a CompileContext, which a lazy backward pass is given again
_LIBRARY = "_compiled_pickle_library"  # on a kernel's extension module

#: Settings that change a kernel's build flags but not its source.
_FLAG_SETTINGS = (
    "enable_unsafe_math_opt_flag",
    "enable_floating_point_contract_flag",
    "enable_kernel_profile",
    "simdlen",
    "march",
)

#: Takes a record, its original and a new graph. Returns the loaded graphs that may serve it.
Observer = Callable[[Record, Any, Graph], list[Graph]]

_served: dict[str, Path] = {}


class _Note:
    def __init__(self, graph: Graph, loaded: list[Graph]) -> None:
        self.graph = graph
        self.candidates = [
            g for g in loaded if (g.frame, g.has_grad) == (graph.frame, graph.has_grad)
        ]


def _compiling_for() -> tuple[Record, Any] | None:
    """The record and the original of the wrapper whose call is being compiled."""
    from torch._dynamo import eval_frame

    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "compile_wrapper" and frame.f_globals is vars(eval_frame):
            record, original = records.record_of(frame.f_locals["self"]), frame.f_locals["fn"]
            if getattr(original, "__globals__", {}).get("__name__", "").endswith("external_utils"):
                original = getattr(original, "__wrapped__", original)
            return record and (record, original)
        frame = frame.f_back
    return None


def _compile_context() -> Any:
    import torch

    return torch._guards.CompileContext.try_get()


def _current() -> _Note | None:
    """The note of the compilation under way."""
    return getattr(_compile_context(), _NOTE, None)


def _begin(output: Any, observer: Observer) -> None:
    import torch

    context = _compile_context()
    if context is not None and _current() is None and (found := _compiling_for()):
        frame = output.code_options["co_name"]
        graph = Graph(frame, torch.is_grad_enabled(), torch.get_num_threads())
        setattr(context, _NOTE, _Note(graph, observer(*found, graph)))


def _begin_with_frames(observer: Observer, output_graph: Any) -> None:
    initialise = output_graph.OutputGraph.__init__

    @functools.wraps(initialise)
    def begin(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        attempt(_FEATURE, lambda: _begin(self, observer))

    output_graph.OutputGraph.__init__ = begin


def _covers(saved: Any, seen: Any) -> bool:
    merged = copy.copy(saved)
    merged |= seen
    return bool(merged == saved)


def _replay_sizes(pgo: Any) -> None:
    """Dynamo makes a size dynamic once it has seen it change. A new process has seen nothing, and
    would ask for a static graph that was never built. So it takes the sizes of the earliest loaded
    graph that covers the inputs. Any choice gives right results."""
    update = pgo.update_automatic_dynamic

    @functools.wraps(update)
    def update_from_loaded(tx: Any, name: str, entry: Any, **kwargs: Any) -> Any:
        sizes = update(tx, name, entry, **kwargs)
        if (note := _current()) is not None:
            covering = [
                g for g in note.candidates if name in g.sizes and _covers(g.sizes[name], entry)
            ]
            if covering:
                note.candidates = covering
                vars(sizes).update(vars(covering[0].sizes[name]))
            note.graph.sizes[name] = copy.copy(sizes)
        return sizes

    pgo.update_automatic_dynamic = update_from_loaded


def _note_artifacts(cache: Any) -> None:
    record = cache.CacheArtifactManager.record_artifact

    def record_artifact(artifact_type: str, key: str, content: Any) -> None:
        record(artifact_type, key, content)
        if artifact_type in ("inductor", "aot_autograd", "autotune") and (note := _current()):
            artifact = cache.CacheArtifactFactory.encode_create(artifact_type, key, content)
            note.graph.artifacts.add((artifact_type, key, artifact.content))

    cache.CacheArtifactManager.record_artifact = staticmethod(record_artifact)


def _note_libraries(codecache: Any) -> None:
    """Generated modules are cached in memory, so this is the only step that every graph takes."""
    import torch

    load = codecache.PyCodeCache.load_by_key_path.__func__

    def load_by_key_path(cls: type, *args: Any, **kwargs: Any) -> Any:
        module = load(cls, *args, **kwargs)
        if (note := _current()) is not None:
            for value in list(vars(module).values()):
                if isinstance(value, BuiltinFunctionType):
                    note.graph.libraries.update(getattr(value.__self__, _LIBRARY, {}))
            if torch.cuda.is_initialized() and b"cuda" in Path(module.__file__).read_bytes():
                note.graph.gpu = gpu_architecture()
        return module

    codecache.PyCodeCache.load_by_key_path = classmethod(load_by_key_path)


def _steady_cache_keys(codecache: Any) -> None:
    """Torch's keys hold a pickle of each input's memory format. That names whichever module comes
    first among those that have imported torch, so it differs with the order of imports."""
    import torch

    override = codecache.FxGraphCachePickler.reducer_override

    def reducer_override(self: Any, obj: Any) -> Any:
        return (str, (str(obj),)) if type(obj) is torch.memory_format else override(self, obj)

    codecache.FxGraphCachePickler.reducer_override = reducer_override


def _load_served(cls: Any, key: str) -> Any:
    if (path := _served.get(key)) is None:
        return None
    try:
        return getattr(
            cls._load_library(str(path), f"compiled_pickle_{path.stem}"), cls.entry_function
        )
    except (ImportError, OSError) as error:
        _served.clear()
        warnings.warn(f"recompiling, as the loaded kernels do not link here: {error}", stacklevel=1)
        return None


def _serve_libraries(codecache: Any) -> None:
    bindings = codecache.CppPythonBindingsCodeCache
    build = bindings.load_pybinding_async.__func__

    def load_pybinding_async(cls: Any, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        flags = [getattr(codecache.config.cpp, name, None) for name in _FLAG_SETTINGS]
        named = sorted(item for item in kwargs.items() if item[0] != "submit_fn")
        key = xxhash.xxh3_128_hexdigest(ascii((cls.__name__, args, named, flags)).encode())
        kernel = _load_served(cls, key)
        built = build(cls, *args, **kwargs) if kernel is None else lambda: kernel

        def finished() -> Any:
            library = (function := built()).__self__
            if key not in vars(library).setdefault(_LIBRARY, {}):
                vars(library)[_LIBRARY][key] = Path(library.__file__).read_bytes()
            return function

        return finished

    bindings.load_pybinding_async = classmethod(load_pybinding_async)


def gpu_architecture() -> str | None:
    import torch

    if not torch.cuda.is_available():
        return None
    return getattr(torch.cuda.get_device_properties(), "gcnArchName", "") + "/sm_{}{}".format(
        *torch.cuda.get_device_capability()
    )


def cache_folders() -> list[Path]:
    """Inductor's cache folder, and then those within it that `serve` writes to."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    root = Path(cache_dir())
    return [root, root / "fxgraph", root / "aotautograd"]


def serve(graph: Graph, libraries: dict[str, Path]) -> None:
    """Torch looks entries up by a digest of the graph and of its settings, and we kernels by a
    digest of their source. So neither can be served to code that has changed."""
    from torch.compiler._cache import CacheArtifactFactory, CacheArtifactManager

    CacheArtifactManager._ensure_cache_artifacts_registered()
    _served.update(libraries)
    for artifact in graph.artifacts:
        CacheArtifactFactory.create(*artifact).populate_cache()


def is_bound_to_threads(arguments: dict[str, Any]) -> bool:
    """Whether a graph's cache key holds the thread count."""
    from torch._inductor import config

    options = arguments.get("options", {})
    dynamic = options.get("cpp.dynamic_threads", config.cpp.dynamic_threads)
    return not dynamic and options.get("cpp.threads", config.cpp.threads) < 1


def are_hooks_in_place() -> bool:
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    return CppPythonBindingsCodeCache.load_pybinding_async.__module__ == __name__


def watch(observer: Observer) -> None:
    patches: list[tuple[str, Callable[[Any], None]]] = [
        ("torch._dynamo.output_graph", functools.partial(_begin_with_frames, observer)),
        ("torch._dynamo.pgo", _replay_sizes),
        ("torch.compiler._cache", _note_artifacts),
        ("torch._inductor.codecache", _steady_cache_keys),
        ("torch._inductor.codecache", _note_libraries),
        ("torch._inductor.codecache", _serve_libraries),
    ]

    def install(_: object) -> None:
        for module, patch in patches if graph_cache.is_supported() else ():
            when_imported(module, _FEATURE, patch)

    when_imported("torch._dynamo", _FEATURE, install)
