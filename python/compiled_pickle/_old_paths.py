"""Lets a stored pickle name a module of this package by a path that it no longer has."""

import functools
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

#: Where the names of each old module are now. An entry is never removed.
_MOVED = {
    "_caches.outside.declarations": "",
    "_compiled": "",
    "_stable_pickler": "",
    "_kernels.replay.code": "_replay.code",
    "_torch.export": "_pickling.export",
    "_torch.pickling.shapes_spec": "_pickling.shapes_spec",
    "_torch.replay.gradients": "_replay.gradients",
}


class _Finder:
    """It is the last that an import asks, and so sees only the names that nothing else has."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, _dot, old = name.partition(".")
        if package == __package__ and any(f"{each}.".startswith(f"{old}.") for each in _MOVED):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if (new := _MOVED.get(module.__name__.partition(".")[2])) is not None:
            home = import_module(f".{new}", __package__)
            vars(module)["__getattr__"] = functools.partial(getattr, home)


def install() -> None:
    sys.meta_path.append(_Finder())
