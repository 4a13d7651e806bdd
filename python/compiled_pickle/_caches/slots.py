"""Reads the places where a program can keep something that it loads on first use."""

import contextvars
import functools
import threading
from collections.abc import Iterable
from types import CellType, FunctionType, ModuleType
from typing import Any

from .._fingerprint import memos
from .._fingerprint.origins import Origin, is_users_function, module_origin
from .._fingerprint.rules import attributes_of, dict_of
from .._torch.names import MEMBER_TABLES
from .._torch.parts import is_module
from .._torch.rules.tensors import is_tensor_class

#: A dict with more entries than this is data.
_MAX_ENTRIES = 100_000

_ATOMS = (int, float, str, bytes)

CACHED_FUNCTION = type(functools.cache(len))


def is_globals(holder: object) -> bool:
    return type(holder) is dict and "__builtins__" in holder


def cells_of(function: FunctionType) -> list[tuple[str, CellType]]:
    return list(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def slots_of(holder: Any) -> dict[Any, Any]:
    """By name, all that a holder has, in the form in which the walk is given it."""
    if type(holder) is CACHED_FUNCTION:
        return memos.cache_entries(holder)
    if type(holder) is contextvars.ContextVar:
        return memos.current_value(holder)
    if type(holder) is CellType:
        return {} if repr(holder).endswith("empty>") else {"cell_contents": holder.cell_contents}
    if issubclass(type(holder), threading.local):
        return memos.local_attributes(holder)
    if issubclass(type(holder), dict):
        return dict(dict.items(holder)) if dict.__len__(holder) <= _MAX_ENTRIES else {}
    if issubclass(type(holder), type):
        return dict(vars(holder))
    found = attributes_of(holder)
    for table in MEMBER_TABLES if is_module(holder) else ():
        members = found.pop(table, None)
        found |= members if isinstance(members, dict) else {}
    return found


def contents(values: Iterable[Any]) -> int:
    """Tells which objects they are. A new number or text often has the address of the last."""
    return hash(tuple((id(each), hash(each) if type(each) in _ATOMS else 0) for each in values))


def _holders_in(value: Any) -> list[Any]:
    if type(value) is FunctionType:
        own = [value, value.__globals__] if is_users_function(value) or value.__closure__ else []
        return [*own, *(value.__closure__ or ())]
    if issubclass(type(value), ModuleType):
        return [dict_of(value)] if module_origin(value) <= Origin.USER else []
    # Reading the __dict__ of a partial would make one, and change its pickle.
    is_plain = type(value) in (tuple, list, set, frozenset, str, bytes)
    if is_plain or is_tensor_class(type(value)) or issubclass(type(value), functools.partial):
        return []
    return [value]


def holders_among(reached: list[Any]) -> list[Any]:
    holders = {id(holder): holder for value in reached for holder in _holders_in(value)}
    # The walk reads `steps.model` without making a node of `steps`.
    namespaces = list(filter(is_globals, holders.values()))
    for namespace in namespaces:
        for value in list(namespace.values()):
            for inner in _holders_in(value) if type(value) is ModuleType else ():
                if id(inner) not in holders:
                    holders[id(inner)] = inner
                    namespaces.append(inner)
    return list(holders.values())
