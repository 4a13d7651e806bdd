"""Reads and writes the places in which a program keeps its state, without running its code."""

import contextlib
import contextvars
import functools
import io
import os
import random
import sys
import threading
from collections import OrderedDict, deque
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from ..._attributes import attributes_of, dict_of
from ..._fingerprint import memos
from ..._fingerprint.bytecode import nested_codes
from ..._fingerprint.origins import Origin, is_users_class, is_users_function, module_origin
from ..._fingerprint.plans import hashes_by_value
from ..._fingerprint.torch_rules.tensors import is_tensor_class
from ..._torch.names import MEMBER_TABLES
from ..._torch.parts import is_module, is_tensor_or_module

ABSENT: Any = type("Absent", (), {})()
CACHED_FUNCTION = type(functools.cache(len))
#: A subclass comes before its base.
CONTAINERS: tuple[Any, ...] = (OrderedDict, dict, list, set, deque, bytearray)
_READERS = (io.TextIOWrapper, io.BufferedReader, io.FileIO)


class Slot(NamedTuple):
    """A place within an object, which is called its holder."""

    kind: str  # "." for an attribute, "[" for an item, or "*" for all the contents
    name: Any = None


CONTENTS = Slot("*")
CELL = Slot(".", "cell_contents")


def container_type(holder: object) -> Any:
    return next((each for each in CONTAINERS if issubclass(type(holder), each)), None)


def is_namespace(holder: object) -> bool:
    return type(holder) is dict and "__builtins__" in holder


def is_array(value: object) -> bool:
    arrays = getattr(sys.modules.get("numpy"), "ndarray", ())
    return is_tensor_class(type(value)) or issubclass(type(value), arrays)


def is_empty(value: object) -> bool:
    if type(value) in (str, bytes, tuple) or type(value) in CONTAINERS:
        return not value
    return value is None or value is False or value is ABSENT


def generator_state(value: Any) -> Any:
    """Return the state of a random generator, or None for any other value."""
    kind = type(value)
    numpy, torch = (sys.modules.get(name) for name in ("numpy.random", "torch"))
    if kind is random.Random:
        return value.getstate()
    if numpy is not None and kind is numpy.RandomState:
        return value.get_state(legacy=False)
    if numpy is not None and kind is numpy.Generator:
        return value.bit_generator.state
    return value.get_state() if torch is not None and kind is torch.Generator else None


def _read_position(value: Any) -> int | None:
    """Return the position of a file that is open only for reading, or else None."""
    kind = type(value)
    if kind in _READERS or (kind.__module__, kind.__name__) == ("soundfile", "SoundFile"):
        with contextlib.suppress(OSError, ValueError, RuntimeError, AttributeError):
            return int(value.tell()) if value.mode in ("r", "rb") else None
    return None


def _set_generator_state(generator: Any, state: Any) -> None:
    if type(generator) is random.Random:
        generator.setstate(state)
    elif hasattr(generator, "bit_generator"):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def attributes(holder: Any) -> dict[str, Any]:
    """Return a copy of an object's attributes, under the names that a fingerprint gives them."""
    kind = type(holder)
    if kind is CellType:
        try:
            return {CELL.name: holder.cell_contents}
        except ValueError:
            return {}
    if kind is CACHED_FUNCTION:
        return memos.cached_results(holder)
    if kind is contextvars.ContextVar:
        return memos.current_value(holder)
    if issubclass(kind, threading.local):
        return memos.local_attributes(holder)
    if issubclass(kind, type):
        return dict(vars(holder))
    if issubclass(kind, functools.partial):  # reading its __dict__ would change its pickle
        return {}
    found = attributes_of(holder)
    for table in MEMBER_TABLES if is_module(holder) else ():
        if isinstance(members := found.pop(table, None), dict):
            found |= members
    return found


def contents(holder: Any) -> Any:
    """Return a shallow copy of a container's items, or of an array, or a generator's state,
    or the position of a file."""
    kind = container_type(holder)
    if kind is dict and type(holder) is dict:
        return holder.copy()
    if kind in (dict, OrderedDict):
        return dict(kind.items(holder))
    if kind is not None:
        return (list if kind is deque else kind)(kind.__iter__(holder))
    if is_array(holder):
        return holder.detach().clone() if is_tensor_class(type(holder)) else holder.copy()
    state = generator_state(holder)
    return _read_position(holder) if state is None else state


def get(holder: Any, slot: Slot) -> Any:
    if slot.kind == "[":
        return dict.get(holder, slot.name, ABSENT)
    return contents(holder) if slot == CONTENTS else attributes(holder).get(slot.name, ABSENT)


def _put_contents(holder: Any, value: Any) -> None:
    kind = container_type(holder)
    if kind is not None:
        kind.clear(holder)
        if kind is OrderedDict:
            for key, item in value.items():
                kind.__setitem__(holder, key, item)
        else:
            (kind.update if kind in (dict, set) else kind.extend)(holder, value)
    elif is_tensor_class(type(holder)):
        with sys.modules["torch"].inference_mode(holder.is_inference()):
            holder.detach().copy_(value)
    elif is_array(holder):
        holder[...] = value
    elif type(value) is int:
        holder.seek(value)
    else:
        _set_generator_state(holder, value)


def _put_attribute(holder: Any, name: str, value: Any) -> None:
    is_member = is_module(holder) and any(name in vars(holder)[each] for each in MEMBER_TABLES)
    is_special = issubclass(type(holder), type | CellType | threading.local)
    if type(holder) is contextvars.ContextVar:
        holder.set(value)
    elif is_member or is_special:
        if value is ABSENT:
            delattr(holder, name)
        else:
            setattr(holder, name, value)
    elif type(descriptor := getattr(type(holder), name, None)) is MemberDescriptorType:
        if value is ABSENT:
            descriptor.__delete__(holder)
        else:
            descriptor.__set__(holder, value)
    else:
        put(dict_of(holder), Slot("[", name), value)


def put(holder: Any, slot: Slot, value: Any) -> None:
    """Change the holder in place, so that every reference to it sees the change."""
    if slot == CONTENTS:
        _put_contents(holder, value)
    elif get(holder, slot) is value:
        return
    elif slot.kind == ".":
        _put_attribute(holder, slot.name, value)
    elif value is ABSENT:
        container_type(holder).__delitem__(holder, slot.name)
    else:
        container_type(holder).__setitem__(holder, slot.name, value)


def cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def names_in(function: FunctionType) -> set[str]:
    return {name for code in nested_codes(function.__code__) for name in code.co_names}


def namespaces_of(function: FunctionType) -> list[dict[str, Any]]:
    """Return the function's globals, and those of the user's modules that it names."""
    found, names = [function.__globals__], sorted(names_in(function))
    for namespace in found:
        for value in map(namespace.get, names):
            is_users = type(value) is ModuleType and module_origin(value) <= Origin.USER
            if is_users and not any(dict_of(value) is each for each in found):
                found.append(dict_of(value))
    return found


def _belongs_to_process(value: object) -> bool:
    """Whether it is a global generator or `os.environ`, which `process.py` handles."""
    numpy, torch = (sys.modules.get(name) for name in ("numpy.random.mtrand", "torch"))
    own = vars(random)["_inst"], numpy and numpy._rand, torch and torch.default_generator
    return any(value is each for each in own) or type(value) is type(os.environ)


def holders_among(objects: list[Any]) -> list[Any]:
    """Return the mutable objects, with the cells and globals of the functions among them."""
    is_value: Any = functools.cache(lambda kind: hashes_by_value(kind) and not is_users_class(kind))
    found: list[Any] = []
    for value in objects:
        kind = type(value)
        if kind is FunctionType:
            found += [value, *(value.__closure__ or ())]
            if is_users_function(value):
                found += namespaces_of(value)
        elif issubclass(kind, ModuleType):
            if module_origin(value) <= Origin.USER:
                found.append(dict_of(value))
        elif kind in CONTAINERS or is_tensor_or_module(value):  # noqa: SIM114
            found.append(value)
        elif not is_value(kind) and not _belongs_to_process(value):
            found.append(value)
    return list({id(each): each for each in found}.values())
