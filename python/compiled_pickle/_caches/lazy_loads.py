"""Tells a value that a run loaded on first use from one that it gathered from its rows.

Only the first may be keyed as if it were not there yet. A set of the rows seen so far, a mean that
was fitted on the first batch, or a random generator changes what the next run gives. In doubt, a
value is not a lazy load, and counts.
"""

import collections.abc
import dis
import functools
import inspect
import sys
from collections import defaultdict
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .._fingerprint.bytecode import nested_codes, statements
from .._fingerprint.origins import is_users_function
from .._fingerprint.rules import dict_of
from .._fingerprint.walks import reached_by, uses_torch
from .._torch.parts import is_module, wraps_compiled
from .slots import CACHED_FUNCTION

_CONTAINERS = frozenset(
    [
        "list",
        "set",
        "dict",
        "bytearray",
        "int",
        "float",
        "collections",
        "defaultdict",
        "deque",
        "Counter",
        "OrderedDict",
    ]
)
_MODEL_PACKAGES = ("transformers", "tokenizers", "tiktoken", "spacy", "onnxruntime")
_GENERATORS = ("Random", "RandomState", "Generator")
_OWNERS = frozenset({"self", "cls"})


class _Store(NamedTuple):
    """What one statement stores, as far as its bytecode shows."""

    reads_rows: bool  # it may depend on the arguments of the call that happened to come first
    is_empty: bool  # it is a constant or an empty container, which is there to be changed
    is_memo: bool = False  # for `table[key] = value`: the value depends on the key alone


def _variables(instructions: list[dis.Instruction]) -> list[str]:
    """The local variables that they read."""
    loads = [each.argval for each in instructions if "LOAD_FAST" in each.opname]
    return [name for each in loads for name in (each if isinstance(each, tuple) else [each])]


def _unconditional(instructions: list[dis.Instruction]) -> list[dis.Instruction]:
    jumps = [index for index, each in enumerate(instructions) if each.opname.startswith("POP_JUMP")]
    return instructions[jumps[-1] + 1 :] if jumps else instructions


def _names(instructions: list[dis.Instruction]) -> list[str]:
    loads = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD", "LOAD_DEREF")
    return [each.argval for each in instructions if each.opname in loads]


def _store(code: CodeType, statement: list[dis.Instruction]) -> _Store:
    value = _unconditional(statement)
    takes_rows = not _OWNERS.issuperset(_parameters(code))
    has_call = any(each.opname.startswith("CALL") for each in value)
    cells = set(_names(statement)) & set(code.co_cellvars)
    reads_locals = bool({*_variables(statement), *cells} - _OWNERS)
    constants = [each for each in value if each.opname in ("LOAD_CONST", "LOAD_SMALL_INT")]
    is_zero = all(each.argval in (0, None, "", ()) for each in constants)
    is_empty = (
        is_zero and _CONTAINERS.issuperset(_names(value)) and _OWNERS.issuperset(_variables(value))
    )
    return _Store(takes_rows and (reads_locals or not has_call), is_empty)


def _parameters(code: CodeType) -> tuple[str, ...]:
    stars = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + stars]


def _item_store(code: CodeType, statement: list[dis.Instruction]) -> tuple[str, _Store]:
    """The name of the table in `table[key] = value`, and what is stored."""
    *value, key, _ = _unconditional(statement)
    names = _names(value)
    is_memo = (
        bool(names)
        and names.count(names[-1]) == 1
        and any(each.opname.startswith("CALL") for each in value)
        and _OWNERS.union(_variables([key])).issuperset(_variables(value))
    )
    return f"{names[-1] if names else ''}[]", _store(code, statement)._replace(is_memo=is_memo)


@functools.lru_cache(maxsize=1024)
def _stores_in(function_code: CodeType) -> list[tuple[str, _Store]]:
    found = []
    for code in nested_codes(function_code):
        for statement in statements(code):
            last = statement[-1]
            if last.opname == "STORE_SUBSCR" and len(_unconditional(statement)) > 2:
                found.append(_item_store(code, statement))
            elif last.opname in ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"):
                value = _unconditional(statement)[: -2 if last.opname == "STORE_ATTR" else -1]
                if [each.argval for each in value[-1:]] != [None] or "CONST" not in value[
                    -1
                ].opname:
                    found.append((last.argval, _store(code, statement)))
    return found


def _returns_empty(function: object) -> bool:
    code = getattr(function, "__code__", None)
    if not isinstance(code, CodeType):
        return False
    return all(_store(code, statement).is_empty for statement in statements(code))


def _is_model(value: object) -> bool:
    package = str(type(value).__module__).partition(".")[0]
    return is_module(value) or wraps_compiled(value) or package in _MODEL_PACKAGES


def _advances(value: object) -> bool:
    """Whether using it changes it."""
    kind = type(value)
    is_generator = any(base.__name__ in _GENERATORS for base in kind.__mro__)
    return (is_generator and not is_module(value)) or issubclass(kind, collections.abc.Iterator)


class LazyLoads:
    """Judges the values that one run has filled in."""

    def __init__(self, reached: list[Any], holders: list[tuple[Any, dict[Any, Any]]]) -> None:
        functions = [each for each in reached if type(each) is FunctionType]
        self._stores: dict[str, list[_Store]] = defaultdict(list)
        for function in filter(is_users_function, functions):
            for name, store in _stores_in(function.__code__):
                self._stores[name].append(store)
        #: By address, the names that the code has for a cell or a dict.
        self._names: dict[int, set[str]] = defaultdict(set)
        for function in functions:
            for name, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            ):
                self._names[id(cell)].add(name)
        for holder, slots in holders:
            for name, value in slots.items():
                if type(value) is dict:
                    self._names[id(value)] |= (
                        self._names[id(holder)] if type(holder) is CellType else {name}
                    )

    def _stores_of(self, holder: Any, name: Any) -> list[_Store]:
        if type(holder) is CellType:
            names = self._names[id(holder)]
        elif type(holder) is dict and "__builtins__" not in holder:
            names = {f"{each}[]" for each in self._names[id(holder)]}
        else:
            names = {name}
        return [store for each in names for store in self._stores.get(each, ())]

    def among(self, holder: Any, filled: dict[Any, Any]) -> list[Any]:
        """The names of the lazy loads among the slots of one holder."""
        if type(holder) is CACHED_FUNCTION:
            results = [result for _, result in filled.values()]
            is_state = _returns_empty(holder.__wrapped__) or any(
                map(_advances, reached_by(results))
            )
            return [] if is_state else list(filled)
        return [name for name, value in filled.items() if self._is_lazy_load(holder, name, value)]

    def _is_lazy_load(self, holder: Any, name: Any, value: Any) -> bool:
        if type(holder) is dict and "__builtins__" in holder:
            is_imported = (
                type(value) is ModuleType and dict_of(value).get("__name__") in sys.modules
            )
            if is_imported or ("__getattr__" in holder and name not in self._stores):
                return True
        descriptor = inspect.getattr_static(type(holder), name, None) if type(name) is str else None
        is_cached = "cached_property" in type(descriptor).__name__
        stores = self._stores_of(holder, name)
        is_loaded = bool(stores) and not any(each.reads_rows or each.is_empty for each in stores)
        is_memo = bool(stores) and all(each.is_memo for each in stores)
        if not (is_cached or is_loaded or uses_torch(value) or _is_model(value)):
            return False
        reached = reached_by(value)
        if any(map(_advances, reached)):
            return False
        if is_cached:
            return not _returns_empty(getattr(descriptor, "func", None))
        return is_loaded or is_memo or any(map(_is_model, reached))
