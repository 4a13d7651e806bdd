"""Reads from a module's code whether it calls `child.forward(x)` where others call `child(x)`."""

import dis
import functools
import inspect
import itertools
from types import CodeType
from typing import Any

_ITEM = "[]"  # stands for a local variable or a subscript, which may be any item of a container


def is_container(module: Any) -> bool:
    import torch

    containers = torch.nn.ModuleList, torch.nn.ModuleDict, torch.nn.Sequential
    return isinstance(module, containers) and type(module).__module__.startswith("torch.")


def _code_of(cls: type, name: str) -> list[CodeType]:
    methods = (vars(base).get(name) for base in cls.__mro__)
    functions = map(inspect.unwrap, filter(inspect.isfunction, methods))
    return [function.__code__ for function in functions if inspect.isfunction(function)]


@functools.lru_cache(maxsize=256)
def _receivers_in(code: CodeType) -> frozenset[str]:
    """Return the attributes whose `forward` the code reads."""
    found = set()
    instructions = (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for before, read in itertools.pairwise(instructions):
        if read.argval != "forward" or read.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            continue
        if before.opname == "LOAD_ATTR":
            found.add(before.argval)
        elif before.argval != "self" and not before.opname.startswith("CALL"):  # as super() is
            found.add(_ITEM)
    return frozenset(found)


def _receivers(cls: type) -> set[str]:
    """Return the attributes whose `forward` is read by a class's `forward`, or methods it calls."""
    codes, found = _code_of(cls, "forward"), set[str]()
    for code in codes:
        if "forward" in code.co_names:
            found |= _receivers_in(code)
        named = (each for name in code.co_names for each in _code_of(cls, name))
        codes += {*filter(inspect.iscode, code.co_consts), *named}.difference(codes)
    return found


def calls_forward(caller: Any, parent: Any, name: str) -> bool:
    """Whether `caller` seems to call the `forward` of a child. `parent` has that child under
    `name`, and is the caller or a container in it."""
    if caller is None:
        return False
    receivers = _receivers(type(caller))
    return name in receivers or (_ITEM in receivers and (parent is not caller or name.isdecimal()))
