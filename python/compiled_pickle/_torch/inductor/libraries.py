"""Notes and serves the native code of kernels."""

from collections.abc import Callable
from pathlib import Path
from types import BuiltinFunctionType
from typing import Any

import xxhash

from . import notes

_LIBRARY = "_compiled_pickle_library"  # on a kernel's extension module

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
    """Raises OSError if one does not link, as it may need a newer C++ runtime than this host's."""
    import ctypes

    for path in paths.values():
        ctypes.CDLL(str(path))
    _served.update(paths)


def gpu_architecture() -> str | None:
    import torch

    if not torch.cuda.is_available():
        return None
    return getattr(torch.cuda.get_device_properties(), "gcnArchName", "") + "/sm_{}{}".format(
        *torch.cuda.get_device_capability()
    )


def _note_module(graph: notes.Graph, module: Any) -> None:
    import torch

    for value in list(vars(module).values()):
        if isinstance(value, BuiltinFunctionType):
            graph.libraries.update(getattr(value.__self__, _LIBRARY, {}))
    if torch.cuda.is_initialized() and b"cuda" in Path(module.__file__).read_bytes():
        graph.gpu = gpu_architecture()


def _note_modules(cache: Any) -> None:
    """Generated modules are cached in memory, so this is the only step that every graph takes."""
    load = cache.load_by_key_path.__func__

    def load_by_key_path(cls: type, *args: Any, **kwargs: Any) -> Any:
        if (note := notes.current()) is None:
            return load(cls, *args, **kwargs)
        try:
            module = load(cls, *args, **kwargs)
        except BaseException:
            note.graph.artifacts.clear()  # they must not travel without their libraries
            raise
        _note_module(note.graph, module)
        return module

    cache.load_by_key_path = classmethod(load_by_key_path)


def _load_served(cache: Any, path: Path) -> Any:
    library = cache._load_library(str(path), f"compiled_pickle_{path.stem}")
    return getattr(library, cache.entry_function)


def _look_up_served(cache: Any, config: Any) -> None:
    build = cache.load_pybinding_async.__func__

    def load_pybinding_async(cls: Any, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        flags = [getattr(config.cpp, name, None) for name in _FLAG_SETTINGS]
        named = sorted(item for item in kwargs.items() if item[0] != "submit_fn")
        key = xxhash.xxh3_128_hexdigest(ascii((cls.__name__, args, named, flags)).encode())
        built = None if key in _served else build(cls, *args, **kwargs)

        def finished() -> Any:
            function = _load_served(cls, _served[key]) if built is None else built()
            library = function.__self__
            if key not in vars(library).setdefault(_LIBRARY, {}):
                vars(library)[_LIBRARY][key] = Path(library.__file__).read_bytes()
            return function

        return finished

    cache.load_pybinding_async = classmethod(load_pybinding_async)


def install(codecache: Any) -> None:
    _note_modules(codecache.PyCodeCache)
    _look_up_served(codecache.CppPythonBindingsCodeCache, codecache.config)
