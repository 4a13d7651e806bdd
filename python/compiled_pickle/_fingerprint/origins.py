"""Tells the user's code, which counts by value, from a library's, which counts by name."""

import contextlib
import csv
import enum
import functools
import glob
import os
import sys
import sysconfig
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from .. import _core
from .._attributes import dict_of


class Origin(enum.IntEnum):
    """Whose code it is."""

    MAIN = _core.ORIGIN_MAIN
    USER = _core.ORIGIN_USER
    LIBRARY = _core.ORIGIN_LIBRARY
    TORCH = _core.ORIGIN_TORCH


#: Libraries wherever they lie: a checkout of one is still not the user's transform.
_PACKAGES = {
    "torch": Origin.TORCH,
    "numpy": Origin.LIBRARY,
    "datasets": Origin.LIBRARY,
    "compiled_pickle": Origin.LIBRARY,
}
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


def package_of(definition: Any) -> str:
    """Return the top-level package that defines a class or function."""
    return str(definition.__module__).partition(".")[0]


def _within(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))


@functools.cache
def _standard_folders() -> set[str]:
    return {sysconfig.get_path("stdlib"), os.path.dirname(os.__file__)}


@functools.lru_cache(maxsize=256)
def _installed_in(folder: str) -> frozenset[str]:
    """Return the top-level files and folders that the folder's RECORD files list."""
    found: set[str] = set()
    for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD")):
        with contextlib.suppress(OSError, ValueError), open(record, encoding="utf-8") as lines:
            found.update(row[0].partition("/")[0] for row in csv.reader(lines) if row)
    return frozenset(found - {"..", "__pycache__"})


def installed_root(path: str) -> str | None:
    """Return the folder, ending in a separator, into which this file's package was installed."""
    parts = path.split(os.sep)
    for index in reversed(range(len(parts) - 1)):
        if parts[index] in _INSTALL_FOLDERS:
            return os.sep.join([*parts[: index + 1], ""])
    for entry in sys.path:  # as after `pip install --target`
        if type(entry) is not str:
            continue
        folder = os.path.join(os.path.abspath(entry), "")
        top_name = path.removeprefix(folder).partition(os.sep)[0]
        if path.startswith(folder) and top_name in _installed_in(folder):
            return folder
    return None


@functools.lru_cache(maxsize=8192)
def file_origin(filename: str) -> Origin:
    if filename.startswith("<"):
        return Origin.LIBRARY if filename.startswith("<frozen ") else Origin.USER
    path = os.path.abspath(filename)
    parts = path.split(os.sep)
    for index, part in enumerate(parts[:-1]):
        if part in _INSTALL_FOLDERS:
            return _PACKAGES.get(parts[index + 1], Origin.LIBRARY)
    if any(_within(path, folder) for folder in _standard_folders()):
        return Origin.LIBRARY
    for name in ("torch", "numpy", "compiled_pickle"):
        home = getattr(sys.modules.get(name), "__file__", None)
        if home and _within(path, os.path.dirname(home)):
            return _PACKAGES[name]
    is_installed = path.endswith((".so", ".pyd")) or installed_root(path) is not None
    return Origin.LIBRARY if is_installed else Origin.USER


def _places_origin(name: str, places: list[Any]) -> Origin:
    if not places:  # built in, or made while running
        return Origin.LIBRARY if name in sys.stdlib_module_names else Origin.USER
    return min(
        file_origin(os.path.join(place, "_") if os.path.isdir(place) else place) for place in places
    )


def module_origin(module: object) -> Origin:
    """Return the origin of a module, which may be given by name."""
    is_module = issubclass(type(module), ModuleType)
    name = dict_of(module).get("__name__") if is_module else module
    if not isinstance(name, str):
        return Origin.USER if is_module else Origin.LIBRARY
    if name in ("__main__", "__mp_main__"):
        return Origin.MAIN
    package = name.partition(".")[0]
    if package in ("torch", "builtins"):
        return _PACKAGES.get(package, Origin.LIBRARY)
    namespace = dict_of(module if is_module else sys.modules.get(name))
    if isinstance(namespace.get("__file__"), str):
        return file_origin(namespace["__file__"])
    if "__path__" not in namespace and package != name and package in sys.modules:
        return module_origin(package)
    return _places_origin(name, list(namespace.get("__path__", ())))


def spec_origin(spec: ModuleSpec) -> Origin:
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return _places_origin(spec.name, places)


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def is_third_party(filename: str) -> bool:
    """Whether the file is in an installed package other than those in `_PACKAGES`."""
    parts = filename.split(os.sep)
    return not _INSTALL_FOLDERS.isdisjoint(parts) and _PACKAGES.keys().isdisjoint(parts)


def _is_users_module(name: object) -> bool:
    """Whether the name is that of `__main__`, or of a user's module that has a file. Generated code
    and extension types may name a module without one."""
    if not isinstance(name, str) or name not in sys.modules:
        return False
    origin = module_origin(name)
    return origin == Origin.MAIN or (
        origin == Origin.USER and "__file__" in dict_of(sys.modules[name])
    )


def is_users_class(cls: type) -> bool:
    return _is_users_module(cls.__module__)


def is_users_function(function: FunctionType) -> bool:
    """Whether the function's file is the user's. `functools.wraps` makes `__module__`
    unreliable."""
    filename = function.__code__.co_filename
    if filename.startswith("<"):
        return _is_users_module(function.__globals__.get("__name__"))
    return file_origin(filename) <= Origin.USER
