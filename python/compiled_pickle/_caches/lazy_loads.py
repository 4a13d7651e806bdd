"""Tells a value that a run loaded on first use from one that it gathered from its rows.

Only the first may be keyed as if it were not there yet. A set of the rows seen so far, a model that
was fitted on the first batch, or a random generator changes what the next run gives. In doubt, a
value is not a lazy load, and counts.
"""

import collections.abc
import inspect
import sys
from collections import defaultdict
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from .._fingerprint.origins import is_users_class, is_users_function
from .._fingerprint.rules import dict_of
from .._fingerprint.walks import reached_by, uses_torch
from .._torch.parts import is_module, wraps_compiled
from .._torch.rules.modes import learns
from .slots import CACHED_FUNCTION, cells_of, is_globals
from .stores import Store, calls_in, returns_empty, stores_in

_MODEL_PACKAGES = ("transformers", "tokenizers", "tiktoken", "spacy", "onnxruntime")
_GENERATORS = ("Random", "RandomState", "Generator")

#: The functions that load a value, and those that give them their arguments.
Loaders = list[FunctionType]


def _is_model(value: object) -> bool:
    package = str(type(value).__module__).partition(".")[0]
    return is_module(value) or wraps_compiled(value) or package in _MODEL_PACKAGES


def changes_with_use(value: object) -> bool:
    kind = type(value)
    is_generator = any(base.__name__ in _GENERATORS for base in kind.__mro__)
    is_iterator = issubclass(kind, collections.abc.Iterator)
    return (is_generator and not is_module(value)) or is_iterator or learns(value)


def _takes_arguments(function: FunctionType) -> bool:
    code = function.__code__
    return not {"self", "cls"}.issuperset(code.co_varnames[: code.co_argcount])


def _is_state(function: object, value: object) -> bool:
    """For the result of a cached function or property."""
    code = getattr(function, "__code__", None)
    is_empty = isinstance(code, CodeType) and returns_empty(code)
    return is_empty or any(map(changes_with_use, reached_by(value)))


class LazyLoads:
    """Judges the values that one run has filled in."""

    def __init__(self, reached: list[Any], holders: list[tuple[Any, dict[Any, Any]]]) -> None:
        functions = [each for each in reached if type(each) is FunctionType]
        self._functions = list(filter(is_users_function, functions))
        self._stores: dict[str, list[tuple[FunctionType, Store]]] = defaultdict(list)
        for function in self._functions:
            for store in stores_in(function.__code__):
                self._stores[store.name].append((function, store))
        #: By address, the names that the code has for a cell or a dict.
        self._names: dict[int, set[str]] = defaultdict(set)
        for name, cell in (each for function in functions for each in cells_of(function)):
            self._names[id(cell)].add(name)
        for holder, slots in holders:
            for name, value in slots.items():
                if issubclass(type(value), dict):
                    is_cell = type(holder) is CellType
                    self._names[id(value)] |= self._names[id(holder)] if is_cell else {name}

    def _stores_of(self, holder: Any, name: Any) -> list[tuple[FunctionType, Store]]:
        if type(holder) is CellType:
            names = self._names[id(holder)]
        elif issubclass(type(holder), dict) and not is_globals(holder):
            names = {f"{each}[]" for each in self._names[id(holder)]}
        else:
            names = {name}
        return [store for each in names for store in self._stores.get(each, ())]

    def _callers(self, loader: FunctionType) -> Loaders | None:
        """None unless it is called, and never with anything that comes from a row."""
        calls = [
            (function, passes_rows)
            for function in self._functions
            for name, passes_rows in calls_in(function.__code__)
            if name == loader.__name__
        ]
        is_steady = calls and not any(passes_rows for _, passes_rows in calls)
        return [function for function, _ in calls] if is_steady else None

    def among(self, holder: Any, filled: dict[Any, Any]) -> dict[Any, Loaders]:
        """The lazy loads among the slots of one holder, by name."""
        if type(holder) is CACHED_FUNCTION:
            results = [result for _, result in filled.values()]
            return {} if _is_state(holder.__wrapped__, results) else {key: [] for key in filled}
        found = ((name, self._loaders(holder, name, value)) for name, value in filled.items())
        return {name: loaders for name, loaders in found if loaders is not None}

    def _loaders(self, holder: Any, name: Any, value: Any) -> Loaders | None:
        """None if the value is not a lazy load."""
        stores = self._stores_of(holder, name)
        if is_globals(holder) and not stores:
            is_imported = (
                type(value) is ModuleType and dict_of(value).get("__name__") in sys.modules
            )
            return [] if is_imported or "__getattr__" in holder else None
        descriptor = inspect.getattr_static(type(holder), name, None) if type(name) is str else None
        if "cached_property" in type(descriptor).__name__ and not stores:
            return None if _is_state(getattr(descriptor, "func", None), value) else []
        if not stores:  # an installed package's own object may load its model
            is_installed = not issubclass(type(holder), dict | type) and not is_users_class(
                type(holder)
            )
            return [] if is_installed and _is_model(value) and not _is_state(None, value) else None
        loaders = [function for function, _ in stores]
        for function, store in stores:
            if store.is_state:
                return None
            is_item = store.name.endswith("[]")
            # A table of plain values that is filled row by row may be a record of the rows.
            if (
                is_item
                and _takes_arguments(function)
                and not (uses_torch(value) or _is_model(value))
            ):
                return None
            if is_item and not store.is_memo and not store.parameters:  # it reads the table
                return None
            if store.parameters and not store.is_memo:
                if (callers := self._callers(function)) is None:
                    return None
                loaders += callers
        return None if _is_state(None, value) else loaders
