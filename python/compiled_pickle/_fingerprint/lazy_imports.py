"""What counts of a module that a function imports only when it runs. Nothing is imported here.

Such a module counts by its source, and by that of the user's modules that it imports. That stays
so once it has been imported, as long as its state is known to be what the import made. Otherwise
it counts by its values, like any other module.
"""

import importlib.util
import sys
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import wrapt

from .._attributes import dict_of
from .._torch.names import is_global_mark
from . import sources
from .bytecode import nested_codes
from .origins import Origin, module_origin, spec_origin
from .rules import UnreadableError
from .sources import Source, Wanted
from .unchanged_modules import is_pristine

#: Where a module came from and how it was loaded. Its other dunder names count.
_BOOKKEEPING = frozenset(
    [
        "__name__",
        "__file__",
        "__cached__",
        "__spec__",
        "__loader__",
        "__package__",
        "__path__",
        "__builtins__",
        "__warningregistry__",
        "__annotations__",
        "__annotate__",
        "__conditional_annotations__",
    ]
)

#: As a walk's `comparing`: take no digest of a module, since that could run the user's code.
PASSIVE = frozenset([""])


class _AsImported(NamedTuple):
    module: "weakref.ref[ModuleType]"
    source: Source  # the file may be edited after the import
    digest: str | None


class _NotFound:
    """Stands for a module that a function may find by changing sys.path."""

    def __reduce__(self) -> Any:
        raise UnreadableError("the module is not on sys.path yet; put its folder there beforehand")


_as_imported: dict[str, _AsImported] = {}
#: The modules that a walk counted by source before they were imported.
_awaited: dict[str, Source] = {}
#: Called with the name of such a module as soon as it has been imported.
listeners: list[Callable[[str], None]] = []


def own_names(namespace: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of a module's namespace that its code could read, sorted by name."""
    found = dict(namespace)
    if found.get("__doc__") is None:
        found.pop("__doc__", None)
    names = (name for name in found if isinstance(name, str) and name not in _BOOKKEEPING)
    return {name: found[name] for name in sorted(names) if not is_global_mark(name)}


def _loaded(name: str) -> ModuleType | None:
    """Return the module if it has been run. One that importlib's LazyLoader holds back has not."""
    module = sys.modules.get(name)
    is_pending = type(module).__module__ == "importlib.util"
    return None if is_pending else module


def note_imported(name: str) -> None:
    """Record the module's present state as the one that counts by its source alone."""
    from .walks import Walk

    module = _loaded(name)
    if module is not None and issubclass(type(module), ModuleType) and name in _awaited:
        digest = Walk().digest_of_module(name, dict_of(module))
        _as_imported[name] = _AsImported(weakref.ref(module), _awaited[name], digest)
        for listener in list(listeners):
            listener(name)


def _await(name: str, source: Source) -> None:
    is_new = name not in _awaited
    _awaited[name] = source
    if is_new and name not in sys.modules:
        wrapt.register_post_import_hook(lambda module: note_imported(name), name)


class _ImportGraph:
    """The user's modules that some imports lead to, and the names that are needed from each."""

    def __init__(self, walk: Any) -> None:
        self.walk = walk
        self.wanted: dict[str, Wanted] = {}
        self.sources: dict[str, Source] = {}
        self.libraries: list[str] = []  # the dotted names that are needed from them

    def add(self, name: str, wanted: Wanted) -> None:
        pending = [(name, wanted)]
        while pending:
            pending += self._expand(*pending.pop())

    def _expand(self, name: str, wanted: Wanted) -> Iterator[tuple[str, Wanted]]:
        if name in self.wanted:
            known = self.wanted[name]
            if known is None or (wanted is not None and wanted <= known):
                return
            wanted = None if wanted is None else wanted | known
        package = name.partition(".")[0]
        if _origin(package) >= Origin.LIBRARY:
            self.libraries += [name] if wanted is None else [f"{name}.{each}" for each in wanted]
            return
        spec = sources.find_spec(name)
        if spec is None and name not in sys.modules:
            return  # the function meets the same lack, and may have a way round it
        self.wanted[name] = wanted
        if name != package:
            yield name.rpartition(".")[0], frozenset()
        if spec is None or spec_origin(spec) >= Origin.LIBRARY:
            return
        if name not in self.sources:
            self.sources[name] = self._source_as_imported(name) or sources.source_of(spec)
        yield from self._imports_of(name, wanted, spec.submodule_search_locations is not None)

    def _imports_of(
        self, name: str, wanted: Wanted, is_package: bool
    ) -> Iterator[tuple[str, Wanted]]:
        source = self.sources[name]
        needed = source.needed_for(wanted)
        for found, is_needed in source.imports(needed):
            if module := _resolved(found.module, name if is_package else name.rpartition(".")[0]):
                yield module, found.wanted if is_needed else frozenset()
                if not is_needed and not _is_library(module):
                    for each in found.wanted or ():  # which may name a submodule
                        yield f"{module}.{each}", frozenset()
        if is_package:
            is_lazy = "__getattr__" in source.binds and (needed is None or "__getattr__" in needed)
            below = sources.submodules_of(name) if is_lazy else []
            yield from ((each, None) for each in [*below, *(f"{name}.{n}" for n in wanted or ())])

    def _source_as_imported(self, name: str) -> Source | None:
        known, module = _as_imported.get(name), _loaded(name)
        return known.source if known and module is not None and known.module() is module else None

    def _submodules(self, name: str) -> set[str]:
        return {each.rpartition(".")[2] for each in self.sources if each.rpartition(".")[0] == name}

    def is_as_imported(self, name: str) -> bool:
        module, source = _loaded(name), self.sources.get(name)
        if module is None or name in self.walk.comparing:
            return True
        if source is None or type(module) is not ModuleType:
            return False
        namespace = dict_of(module)
        needed = source.needed_for(self.wanted[name])
        names = own_names(self.walk.entries_of(namespace, namespace))
        # What is imported under a submodule's name hides it, and counts as any other value.
        excused = {each for each in self._submodules(name) if type(names.get(each)) is ModuleType}
        if is_pristine(source, namespace, names, needed, excused):
            return True
        if self.walk.comparing is PASSIVE or self._source_as_imported(name) is None:
            return False
        digest = _as_imported[name].digest
        return digest is not None and digest == self.walk.digest_of_module(name, namespace)

    def _values(self, name: str) -> dict[str, Any]:
        namespace, wanted = dict_of(sys.modules[name]), self.wanted[name]
        names = own_names(self.walk.entries_of(namespace, namespace))
        submodules = self._submodules(name)
        if wanted is not None and wanted - submodules <= names.keys():
            names = {each: names[each] for each in sorted(wanted) if each in names}
        return {
            f"{name}.{each}": value
            for each, value in names.items()
            if each not in submodules or type(value) is not ModuleType
        }

    def parts(self) -> dict[str, Any]:
        found = {}
        for name in sorted(self.wanted):
            if source := self.sources.get(name):
                found[name] = source.code
                if _loaded(name) is None and self.walk.comparing is not PASSIVE:
                    _await(name, source)
            if not self.is_as_imported(name):
                found |= self._values(name)
            elif source and self.walk.comparing is not PASSIVE:
                self.walk.by_source.add(name)
        return found

    def named(self) -> list[Any]:
        """Return what the sources take from libraries, in the form that `surroundings.py`
        describes."""
        codes = [each.code for each in self.sources.values() if isinstance(each.code, CodeType)]
        names = [n for code in codes for inner in nested_codes(code) for n in inner.co_names]
        modules = {each for name in self.libraries for each in (name, name.rpartition(".")[0])}
        loaded = filter(None, map(_loaded, sorted(modules)))
        return [*self.libraries, *((module, tuple(dict.fromkeys(names))) for module in loaded)]

    def uses_torch(self) -> bool:
        return any(name.partition(".")[0] == "torch" for name in self.libraries)


def _resolved(name: str, package: str | None) -> str | None:
    try:
        return importlib.util.resolve_name(name, package)
    except ImportError:  # a relative import with no package, which fails when it runs too
        return None


def _origin(package: str) -> Origin:
    if package in sys.modules or package == "torch":
        return module_origin(package)
    spec = sources.find_spec(package)
    return Origin.LIBRARY if spec is None else spec_origin(spec)


def _is_library(name: str) -> bool:
    return _origin(name.partition(".")[0]) >= Origin.LIBRARY


def import_for(
    walk: Any,
    name: str,
    level: int | None,
    wanted: tuple[str, ...] | None,
    code: CodeType,
    namespace: dict[str, Any],
    named: list[Any],
) -> tuple[bool, dict[str, Any]]:
    """Return whether an import in `code` reaches torch, and the values that count, by dotted name.

    `level` is None for a call of `import_module`. What is taken from libraries is put in `named`.
    """
    name = _resolved("." * (level or 0) + name, namespace.get("__package__")) or ""
    package = name.partition(".")[0]
    if not package:
        return False, {}
    may_edit_path = {"sys", "path"} <= set(code.co_names)
    if may_edit_path and package not in sys.modules and not sources.find_spec(package):
        return False, {name: _NotFound()}
    if _is_library(name):
        named += [f"{name}.{each}" for each in wanted or code.co_names]
        named += [(sys.modules[each], code) for each in {name, package} if _loaded(each)]
        return package == "torch", {}
    graph = _ImportGraph(walk)
    graph.add(name, None if wanted is None else frozenset(wanted))
    if wanted is None:
        graph.add(package, None)
    if name in graph.wanted and not graph.is_as_imported(name):
        names = walk.entries_of(dict_of(sys.modules[name]), dict_of(sys.modules[name]))
        if wanted is None:
            return False, {package: sys.modules.get(package)}
        if names.keys() >= set(wanted) and not any(f"{name}.{n}" in graph.wanted for n in wanted):
            return False, {f"{name}.{each}": names[each] for each in wanted}
    named += graph.named()
    return graph.uses_torch(), graph.parts()


def namespace_of(
    walk: Any, namespace: dict[str, Any], entries: dict[str, Any]
) -> tuple[bool, dict[str, Any]]:
    """Do as `import_for` does, for a module's `entries` and the submodules that it may load."""
    names, name = own_names(entries), namespace.get("__name__")
    if not isinstance(name, str) or dict_of(sys.modules.get(name)) is not namespace:
        return False, names
    graph = _ImportGraph(walk)
    if _loaded(name) is None:
        graph.add(name, None)
    elif "__getattr__" in names and "__path__" in namespace:
        graph.wanted[name] = None  # its own values are in `names`
        for submodule in sources.submodules_of(name):
            graph.add(submodule, None)
            if type(names.get(last := submodule.rpartition(".")[2])) is ModuleType:
                del names[last]
        del graph.wanted[name]
    return graph.uses_torch(), names | graph.parts()
