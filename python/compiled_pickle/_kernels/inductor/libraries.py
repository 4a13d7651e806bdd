"""Collects the shared libraries of new kernels, and supplies those of loaded ones."""

from collections.abc import Callable
from pathlib import Path
from types import BuiltinFunctionType
from typing import Any

import xxhash

from ... import _patching
from . import notes, processor
from .gpus import gpu_architecture, gpu_name, triton_build

LIBRARY = "_compiled_pickle_library"  # on a kernel's extension module

#: Settings that change a kernel's build flags but not its source.
_FLAG_SETTINGS = (
    "enable_unsafe_math_opt_flag",
    "enable_floating_point_contract_flag",
    "enable_kernel_profile",
    "simdlen",
    "march",
)

_served: dict[str, Path] = {}


def serve(paths: dict[str, Path]) -> None:
    """Offer libraries by key. Raises OSError if one does not link, as to an older C++ runtime."""
    import ctypes

    if paths:
        processor.enable_amx()
    for path in paths.values():
        ctypes.CDLL(str(path))
    _served.update(paths)


def for_gpu(graph: notes.Graph, device: Any) -> notes.Graph:
    """Note that the graph's native code is for that device, and return the graph."""
    graph.gpu, graph.gpu_name = gpu_architecture(device), gpu_name(device)
    graph.triton = triton_build()
    return graph


def _note_libraries(graph: notes.Graph, module: Any) -> None:
    for value in list(vars(module).values()):
        if isinstance(value, BuiltinFunctionType):
            for key, path in getattr(value.__self__, LIBRARY, {}).items():
                is_wanted = graph.is_kept and path.exists()
                graph.libraries[key] = path.read_bytes() if is_wanted else path


def note_module(load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Note a generated module's libraries as it is loaded, the only step that no cache skips."""
    if (note := notes.current()) is None:
        return load(*args, **kwargs)
    try:
        module = load(*args, **kwargs)
    except BaseException:
        note.graph.artifacts.clear()  # they must not travel without their libraries
        raise
    _note_libraries(note.graph, module)
    return module


def _load_served(cache: Any, path: Path) -> Any:
    try:
        library = cache._load_library(str(path), f"compiled_pickle_{path.stem}")
        return getattr(library, cache.entry_function)
    except Exception as error:
        _patching.turn_off(notes.FEATURE, error)
        # The entry's source may be for another CPU, and must not be built here. Torch takes this
        # error for a damaged entry, and generates its own.
        raise OSError(f"cannot load the kernel {path}") from error


def load_or_build(build: Callable[..., Any], /, cls: Any, *args: Any, **kwargs: Any) -> Any:
    """Take a kernel from a loaded library, or else build it. Mark its module with its key."""
    from torch._inductor import config

    flags = [getattr(config.cpp, name, None) for name in _FLAG_SETTINGS]
    named = sorted(item for item in kwargs.items() if item[0] != "submit_fn")
    key = xxhash.xxh3_128_hexdigest(ascii((cls.__name__, args, named, flags)).encode())
    built = None if key in _served else build(cls, *args, **kwargs)

    def finished() -> Any:
        function = _load_served(cls, _served[key]) if built is None else built()
        try:
            library = function.__self__
            vars(library).setdefault(LIBRARY, {})[key] = Path(library.__file__)
        except Exception as error:
            _patching.turn_off(notes.FEATURE, error)
        return function

    return finished
