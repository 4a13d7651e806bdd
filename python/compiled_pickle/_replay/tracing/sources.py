"""Turns Dynamo's `Source`, a path from a frame to a value, into steps that read the value."""

import builtins
import os
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from ..._fingerprint.origins import is_standard
from ..._torch.names import is_global_mark
from .. import UnsupportedError
from ..content_guards import Contents
from ..runtime import TORCH_FOLDER, is_constant, name_of
from ..steps import GLOBALS

_DYNAMO_FOLDER = os.path.join(TORCH_FOLDER, "_dynamo", "")

#: These only tell Dynamo how to treat the value.
_TRANSPARENT = frozenset(
    {"NNModuleSource", "UnspecializedNNModuleSource", "UnspecializedBuiltinNNModuleSource"}
    | {"SkipGuardSource"}
)
_BY_MEMBER = frozenset(
    {"AttrSource", "CellContentsSource", "UnspecializedParamBufferSource", "GradSource"}
)
_ATTRIBUTES = {
    "CodeSource": "__code__",
    "ClosureSource": "__closure__",
    "TypeMROSource": "__mro__",
    "NamedTupleFieldsSource": "_fields",
}
_RESULTS = {
    "WeakRefCallSource": "call",
    "CallFunctionNoArgsSource": "call",
    "DataclassFieldsSource": "fields",
    "NumpyTensorSource": "as_tensor",
    "FloatTensorSource": "as_full_tensor",
}


#: Dynamo guards the length and order of any subclass of dict. This one has an entry for each class
#: of model that the process has built, and is only ever asked for one of them.
_REGISTRY = "transformers.utils.output_capturing._CanRecordRegistry"


_ALWAYS_IMPORTED = ("_C", "_VF", "_nn", "nn", "functional", "linalg", "fft", "special")


class NotReachedError(UnsupportedError):
    """The path begins at an object that no step has reached yet."""


def is_library(module: str) -> bool:
    """Whether a module is part of Python or torch, whose versions fix what it defines."""
    return is_standard(module) or module.partition(".")[0] == "torch"


def is_lazy(scope: dict[str, Any], name: str) -> bool:
    """Whether the name is a submodule, which a package has only once it has been imported."""
    return f"{scope.get('__name__')}.{name}" in sys.modules and name not in _ALWAYS_IMPORTED


def is_unpatched(function: FunctionType) -> bool:
    return is_library(str(function.__globals__.get("__name__")))


def is_dynamos_code(code: Any) -> bool:
    return code.co_filename.startswith(_DYNAMO_FOLDER)


def is_dynamos_module(value: object) -> bool:
    """Whether the value is a module of Dynamo's, whose globals torch's version fixes."""
    name = value.__name__ if isinstance(value, ModuleType) else ""
    return name.startswith("torch._dynamo") and name != "torch._dynamo.config"


def links(source: Any) -> list[Any]:
    """Return the source and those that it is derived from, the root last."""
    found = [source]
    while hasattr(found[-1], "base"):
        found.append(found[-1].base)
    return found


def is_dropped(source: Any) -> bool:
    """Whether Dynamo drops the guards on this source."""
    return any(type(link).__name__ == "SkipGuardSource" for link in links(source))


class Sources:
    """The slots of one frame's sources.

    Attributes:
        names: Of the frame's parameters and free variables, in the order of their slots.
        scope: The frame's globals.
    """

    def __init__(self, contents: Contents, names: tuple[str, ...], scope: dict[str, Any]) -> None:
        self.contents, self.steps = contents, contents.steps
        self.names, self.scope = names, scope
        self._slots: dict[Any, int] = {}
        self.reads_by_position = True  # whether the bytecode may take a dict's nth key

    def is_registry(self, slot: int) -> bool:
        """Whether only the entries that the frame reads of this dict count."""
        kind = type(self.steps.values[slot])
        return not self.reads_by_position and f"{kind.__module__}.{kind.__name__}" == _REGISTRY

    def is_registry_key(self, source: Any) -> bool:
        """Whether the source is a key of a registry, by its position."""
        is_key = type(source).__name__ == "ConstDictKeySource"
        return is_key and self.is_registry(self.slot(source.base))

    def is_dynamos(self, source: Any) -> bool:
        root = links(source)[-1]
        if type(root).__name__ != "GlobalSource":
            return False
        if is_global_mark(root.global_name):
            return is_dynamos_module(self.scope.get(root.global_name))
        return str(self.scope.get("__name__")).startswith("torch._dynamo")

    def is_internal(self, source: Any) -> bool:
        """Whether the source leads to something of Dynamo's, or that the frame made itself."""
        is_made = type(links(source)[-1]).__name__ in ("SyntheticLocalSource", "TempLocalSource")
        return is_made or self.is_dynamos(source)

    def slot(self, source: Any) -> int:
        if source not in self._slots:
            self._slots[source] = self._read(source)
        return self._slots[source]

    def slot_if_any(self, source: Any) -> int | None:
        """Return None if the source leads nowhere, as one that Dynamo has not guarded may."""
        try:
            return self.slot(source)
        except (NotReachedError, AttributeError, LookupError, TypeError):
            return None

    def reached(self, function: Any) -> int | None:
        """Return the slot of a function that Dynamo used."""
        if self.steps.slot_of(function) is None and type(function) is FunctionType:
            if is_dynamos_code(function.__code__):
                return None
            if is_unpatched(function) and "<" not in function.__qualname__:
                self.by_name(function)
        return self.steps.slot_of(function)

    def local(self, name: str) -> int:
        return self.steps.identify(1 + self.names.index(name))

    def named_global(self, name: str) -> int:
        value = self.scope[name]
        if not is_global_mark(name):
            return self.steps.read("key", self.steps.identify(GLOBALS), name)
        if isinstance(value, ModuleType):
            return self.steps.module(name_of(value))
        if value is vars(builtins):
            return self.steps.read("namespace", self.steps.module("builtins"))
        if (slot := self.steps.slot_of(value)) is None:
            raise NotReachedError(f"it depends on a {type(value).__name__} that only Dynamo names")
        return slot

    def _read(self, source: Any) -> int:
        kind, steps = type(source).__name__, self.steps
        if kind == "LocalSource":
            return self.local(source.local_name)
        if kind == "GlobalSource":
            return self.named_global(source.global_name)
        if kind == "ImportSource":
            return steps.module(source.module_name)
        if not hasattr(source, "base"):
            raise UnsupportedError(f"it depends on a {kind}")
        base = self.slot(source.base)
        if kind in _TRANSPARENT:
            return base
        self.contents.of_type(base)
        if kind == "GenericAttrSource":
            return steps.read("generic_attribute", base, source.member)
        if kind in _BY_MEMBER:
            return steps.read("attribute", base, source.member)
        if kind in _ATTRIBUTES:
            return steps.read("attribute", base, _ATTRIBUTES[kind])
        if kind in _RESULTS:
            return steps.result(base, _RESULTS[kind])
        reader: Callable[[int, Any], int] | None = getattr(self, f"_read_{kind}", None)
        if reader is None:
            raise UnsupportedError(f"it depends on {source.name}, a {kind}")
        return reader(base, source)

    def _read_TypeSource(self, base: int, source: Any) -> int:
        return self.steps.type_of(base)

    def _read_TypeDictSource(self, base: int, source: Any) -> int:
        return self.steps.read("namespace", base)

    def _read_DefaultsSource(self, base: int, source: Any) -> int:
        defaults = self.steps.read("attribute", base, source.field)
        self.steps.check("length", defaults, len(self.steps.values[defaults]))
        return self.steps.read("item", defaults, source.idx_key)

    def _read_GetItemSource(self, base: int, source: Any) -> int:
        index = source.unpack_slice() if source.index_is_slice else source.index
        return self.steps.read("item", base, constant(index))

    _read_ListGetItemSource = _read_GetItemSource

    def _read_DictGetItemSource(self, base: int, source: Any) -> int:
        if type(source.index).__name__ == "ConstDictKeySource":
            if self.is_registry(base):
                key = list(dict.keys(self.steps.values[base]))[source.index.index]
                return self.steps.read("key", base, constant(key))
            return self.contents.value_at(base, self._position(base, source.index))
        is_dict = isinstance(self.steps.values[base], dict)
        return self.steps.read("key" if is_dict else "item", base, constant(source.index))

    _read_DictSubclassGetItemSource = _read_DictGetItemSource

    def _position(self, base: int, key: Any) -> int:
        """Return a key's index. Dynamo counts in a dict's order, which `move_to_end` ignores."""
        mapping, keys = self.steps.values[base], self.steps.values[self.contents.keys(base)]
        if isinstance(mapping, dict) and list(dict.keys(mapping))[key.index] is not keys[key.index]:
            raise UnsupportedError(f"the keys of {key.base.name} have been reordered")
        return key.index

    def _read_ConstDictKeySource(self, base: int, source: Any) -> int:
        return self.steps.read("item", self.contents.keys(base), self._position(base, source))

    def _read_NonSerializableSetGetItemSource(self, base: int, source: Any) -> int:
        return self.steps.read("item", self.steps.result(base, "tuple"), source.index)

    def _read_TupleIteratorGetItemSource(self, base: int, source: Any) -> int:
        return self.steps.read("item", self.steps.result(base, "remaining"), source.index)

    def _read_CallMethodItemSource(self, base: int, source: Any) -> int:
        return self.steps.result(self.steps.read("attribute", base, "item"), "call")

    def of_object(self, value: Any) -> int:
        """Reach a class, or a method of one, that Dynamo's bytecode holds as a constant."""
        slot = self.steps.slot_of(value)
        if slot is None and isinstance(getattr(value, "__self__", None), type):
            slot = self.steps.read("attribute", self.of_object(value.__self__), value.__name__)
        elif slot is None and isinstance(value, type) and is_library(value.__module__):
            slot = self.steps.read("attribute", self.steps.module(value.__module__), value.__name__)
        if slot is None or self.steps.values[slot] != value:
            raise UnsupportedError(f"no guard leads to a {type(value).__name__} in its bytecode")
        self.contents.compare(slot)
        return slot

    def by_name(self, function: FunctionType) -> int:
        """Reach one of torch's functions, which Dynamo uses without a path to it."""
        slot = self.steps.module(function.__globals__["__name__"])
        for name in function.__qualname__.split("."):
            slot = self.steps.read("attribute", slot, name)
        return slot


def constant(value: Any) -> Any:
    if not is_constant(value):
        raise UnsupportedError(f"it looks up a {type(value).__name__} in a container")
    return value
