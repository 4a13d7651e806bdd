"""Finds the state that changes what a value computes although no reference leads to it.

The core lists what it counted by name. An entry is a library's class or function; a pair of a
module and the names that code reads from it, or that code; the dotted name of something that is
imported lazily; code that reads a `config`; a record; or a pair that `process_state.py` takes.
"""

import functools
import re
import sys
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .. import _core
from .._attributes import dict_of
from .._torch.parts import is_tensor_or_module
from . import patched, process_state
from .origins import Origin, is_standard, module_origin
from .probing import dotted_names
from .torch_rules import operators, settings

#: By a package's name, a function that gives the configuration which that package holds. It counts
#: for any value that names something in the package. `libraries/` adds more.
configurations: dict[str, Callable[[], dict[str, Any]]] = {}
#: The dotted names of a library's globals that hold the user's configuration.
configuration_globals: set[str] = set()

#: torch.Tensor and its values, if it had no patches when it was last scanned. The core reads this.
unpatched_tensor: list[Any] = []

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

#: What loads a model whose classes the value does not name, and the modules that define those.
_LOADER = re.compile(r"\b(AutoModel\w*|pipeline|SentenceTransformer|create_model|\w+Pipeline)$")
_MODEL_MODULE = re.compile(
    r"transformers\.(models\.\w+\.modeling_|activations)|torch\.nn\.(modules\.|functional)"
    r"|(sentence_transformers|timm|diffusers)\.(.*\.)?(models|modules|layers)\."
)
_is_model_module = functools.cache(_MODEL_MODULE.match)


@functools.lru_cache(maxsize=1)
def _model_modules(names: tuple[str, ...]) -> list[str]:
    return list(filter(_is_model_module, names))


def _name_of(owner: Any) -> str:
    if issubclass(type(owner), type):
        return f"{owner.__module__}.{owner.__qualname__}"
    return str(dict_of(owner).get("__name__"))


class _Search:
    def __init__(self) -> None:
        self.found: dict[str, Any] = {}
        self.packages: set[str] = set()
        self.names: set[str] = set()  # those in the code that reads a `config`
        self._scans: dict[tuple[int, bool], patched.Scan] = {}

    def _scan(self, owner: Any, compares_values: bool) -> patched.Scan:
        """Add the owner's patches."""
        key = id(owner), compares_values
        if (scan := self._scans.get((id(owner), True)) or self._scans.get(key)) is not None:
            return scan
        scan = self._scans[key] = patched.scan(owner, compares_values=compares_values)
        for name in scan.patched:
            self.found[f"{_name_of(owner)}.{name}"] = vars(owner).get(name)
        for name in scan.changed_defaults:
            self.found[f"{_name_of(owner)}.{name}.__defaults__"] = vars(owner)[name].__defaults__
        return scan

    def add_defining_module(self, name: object) -> None:
        """Scan a library's module and the modules among its globals, which its code can read."""
        module = sys.modules.get(name) if isinstance(name, str) else None
        if not isinstance(name, str) or not isinstance(module, ModuleType) or is_standard(name):
            return
        self.packages.add(name.partition(".")[0])
        if (id(module), True) not in self._scans and module_origin(module) >= Origin.LIBRARY:
            for neighbour in self._scan(module, True).modules:
                self._scan(neighbour, False)

    def add_class(self, cls: type) -> None:
        for base in cls.__mro__:
            if (id(base), True) in self._scans:
                continue
            if base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
                continue
            if module_origin(base.__module__) >= Origin.LIBRARY:
                self._scan(base, True)
                self.add_defining_module(base.__module__)
            if base.__module__ == settings.MODULE_HOME:
                self.add_defining_module("torch.nn.functional")
                self.found |= settings.global_hooks()

    def add_tensor_class(self) -> None:
        if (tensor := getattr(sys.modules.get("torch"), "Tensor", None)) is not None:
            self._scan(tensor, False)
            scan = patched.scan(tensor, compares_values=False)
            unpatched_tensor[:] = [] if scan.patched else [tensor, scan.values]

    def add_loaded_models(self) -> None:
        """Scan the imported modules of model classes. Any others cannot have been patched."""
        if settings.MODULE_HOME in sys.modules:
            self.found |= settings.global_hooks()
        for name in _model_modules(tuple(sys.modules)):
            if module_origin(module := sys.modules.get(name)) >= Origin.LIBRARY:
                for cls in self._scan(module, False).classes:
                    self._scan(cls, False)

    def add_reads(self, module: ModuleType, names: Iterable[str], seen: set[int]) -> None:
        """Add what code with these names may read from a library's module, or its submodules."""
        if id(module) in seen or module_origin(module) < Origin.LIBRARY:
            return
        seen.add(id(module))
        home, namespace = _name_of(module), dict_of(module)
        self.packages.add(home.partition(".")[0])
        if home == operators.NAMESPACES or home.startswith(f"{operators.NAMESPACES}."):
            self.found |= operators.named_by([*home.split("."), *names])
            return
        for name in names:
            if name not in namespace:
                continue
            value, path = namespace[name], f"{home}.{name}"
            if issubclass(type(value), ModuleType):
                self.add_reads(value, names, seen)
            elif (
                path in configuration_globals
                or is_tensor_or_module(value)
                or patched.is_patched(module, name, value, is_read=True)
            ):
                self.found[path] = value
            elif issubclass(type(value), type | FunctionType):
                self.add(value)

    def add(self, entry: Any) -> None:
        if isinstance(entry, type):
            self.add_class(entry)
        elif isinstance(entry, FunctionType):
            self.add_defining_module(entry.__globals__.get("__name__"))
        elif isinstance(entry, _core.Record):
            self.found |= settings.registered_backend(entry.arguments.get("backend"))
        elif type(entry) is str and entry == "torch.Tensor":
            self.add_tensor_class()
        elif isinstance(entry, CodeType):
            self.names.update(entry.co_names)
        elif isinstance(entry, str):
            self.packages.add(entry.partition(".")[0])
        elif not issubclass(type(entry[0]), ModuleType):
            self.found |= process_state.read_by(*entry)
        else:
            self.add_reads(entry[0], getattr(entry[1], "co_names", entry[1]), set())


def of(named: list[Any], replaced: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the surroundings that count, sorted by dotted name. `replaced` has the attributes of
    configs that a rule has replaced, which count only if they are read."""
    search = _Search()
    for entry in named:
        search.add(entry)
    if any(_LOADER.search(name) for entry in named for name in dotted_names(entry)):
        search.add_loaded_models()
    for path, value in list(search.found.items()):
        search.found |= {f"{path}.{k}": v for k, v in patched.mock_answers(value).items()}
    for package in search.packages & configurations.keys():
        search.found |= configurations[package]()
    for index, (name, value) in enumerate(replaced):
        if name in search.names or not search.names.isdisjoint({"to_dict", "to_json_string"}):
            search.found[f"config {index}.{name}"] = value
    return dict(sorted(search.found.items()))
