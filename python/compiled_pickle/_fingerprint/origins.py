"""Tells the user's code, which counts by value, from a library's, which counts by name."""

import enum
import functools
import importlib
import importlib.util
import os
import sys
import sysconfig
from types import ModuleType
from typing import Any

from .. import _core
from .._torch.names import is_global_mark


class Origin(enum.IntEnum):
    """`origins.h` has the same order."""

    MAIN = 0
    USER = 1
    LIBRARY = 2
    TORCH = 3


#: Libraries wherever they lie: a checkout of one is still not the user's transform.
_PACKAGES = {
    "torch": Origin.TORCH,
    "numpy": Origin.LIBRARY,
    "datasets": Origin.LIBRARY,
    "compiled_pickle": Origin.LIBRARY,
}
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


def _within(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))


@functools.lru_cache(maxsize=8192)
def file_origin(filename: str) -> Origin:
    if filename.startswith("<"):
        return Origin.LIBRARY if filename.startswith("<frozen ") else Origin.USER
    path = os.path.abspath(filename)
    parts = path.split(os.sep)
    for index, part in enumerate(parts[:-1]):
        if part in _INSTALL_FOLDERS:
            return _PACKAGES.get(parts[index + 1], Origin.LIBRARY)
    if _within(path, sysconfig.get_path("stdlib")) or _within(path, os.path.dirname(os.__file__)):
        return Origin.LIBRARY
    for name in ("torch", "numpy", "compiled_pickle"):
        home = getattr(sys.modules.get(name), "__file__", None)
        if home and _within(path, os.path.dirname(home)):
            return _PACKAGES[name]
    return Origin.LIBRARY if path.endswith((".so", ".pyd")) else Origin.USER


def _places_origin(name: str, places: list[Any]) -> Origin:
    if not places:  # built in, or made while running
        return Origin.LIBRARY if name in sys.stdlib_module_names else Origin.USER
    return min(
        file_origin(os.path.join(place, "_") if os.path.isdir(place) else place) for place in places
    )


def module_origin(module: object) -> Origin:
    """Takes a module or a module's name."""
    name = vars(module).get("__name__") if isinstance(module, ModuleType) else module
    if not isinstance(name, str):
        return Origin.USER if isinstance(module, ModuleType) else Origin.LIBRARY
    if name in ("__main__", "__mp_main__"):
        return Origin.MAIN
    package = name.partition(".")[0]
    if package in ("torch", "builtins"):
        return _PACKAGES.get(package, Origin.LIBRARY)
    found = module if isinstance(module, ModuleType) else sys.modules.get(name)
    namespace = getattr(found, "__dict__", {})
    if isinstance(namespace.get("__file__"), str):
        return file_origin(namespace["__file__"])
    if "__path__" not in namespace and package != name and package in sys.modules:
        return module_origin(package)
    return _places_origin(name, list(namespace.get("__path__", ())))


def namespace_of(namespace: dict[str, Any]) -> dict[str, Any]:
    """Every name in a module that its code could read, in a fixed order."""
    names = [name for name in list(namespace) if isinstance(name, str)]
    return {
        name: namespace[name]
        for name in sorted(names)
        if not (name.startswith("__") and name.endswith("__")) and not is_global_mark(name)
    }


def _unimported_origin(name: str) -> Origin | None:
    """Where a top-level module would come from. None if there is none."""
    if name in sys.modules:
        return module_origin(name)
    spec = importlib.util.find_spec(name)
    if spec is None:
        return None
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return _places_origin(name, places)


def import_for(
    name: str, level: int, wanted: tuple[str, ...] | None, namespace: dict[str, Any]
) -> tuple[Origin, dict[str, Any]]:
    """What an import inside a function brings, by dotted name.

    A library is not imported. The user's module is, as its values count whether or not the
    function has run.
    """
    if level:
        name = importlib.util.resolve_name("." * level + name, namespace.get("__package__"))
    package = name.partition(".")[0]
    origin = Origin.TORCH if package == "torch" else _unimported_origin(package)
    if origin is None or origin >= Origin.LIBRARY:
        return origin or Origin.LIBRARY, {}
    try:
        module = importlib.__import__(name, fromlist=wanted or ())
    except ImportError:  # the function meets the same error, and may have a way round it
        return origin, {}
    if wanted is None:
        return origin, {package: module}
    return origin, {f"{name}.{item}": getattr(module, item, None) for item in wanted}


_core.bind(
    file_origin=file_origin,
    module_origin=module_origin,
    namespace_of=namespace_of,
    import_for=import_for,
)
