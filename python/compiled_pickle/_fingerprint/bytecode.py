"""Reads this Python's bytecode, and describes its opcodes to the C walk."""

import dis
import functools
import opcode
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeVar

from .. import _core

ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")

_OPERATIONS = {
    "CACHE": _core.OP_PADDING,
    "NOP": _core.OP_PADDING,
    "EXTENDED_ARG": _core.OP_EXTENDED_ARG,
    "LOAD_GLOBAL": _core.OP_GLOBAL_SHIFTED if sys.version_info >= (3, 11) else _core.OP_GLOBAL,
    "LOAD_NAME": _core.OP_GLOBAL,
    "LOAD_FROM_DICT_OR_GLOBALS": _core.OP_GLOBAL,
    "LOAD_ATTR": _core.OP_ATTRIBUTE_SHIFTED if sys.version_info >= (3, 12) else _core.OP_ATTRIBUTE,
    "LOAD_METHOD": _core.OP_ATTRIBUTE,
    "LOAD_CONST": _core.OP_CONSTANT,
    "LOAD_SMALL_INT": _core.OP_SMALL_INT,
    "IMPORT_NAME": _core.OP_IMPORT,
}
#: What each opcode of this Python is to the walk.
OPCODES = bytes(_OPERATIONS.get(name, _core.OP_OTHER) for name in opcode.opname[:256])


def names_in_source(code: CodeType, namespace: dict[str, Any]) -> dict[str, Any]:
    """Return the globals named in the code's strings, for code that calls eval or exec."""
    text = " ".join(constant for constant in code.co_consts if isinstance(constant, str))
    return {name: namespace[name] for name in re.findall(r"\w+", text) if name in namespace}


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """Yield the code, and that of the functions and classes within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def decorator_chain(function: object) -> Iterator[FunctionType]:
    """Yield a function, and each function under it that `__wrapped__` leads to."""
    seen = set()
    while type(function) is FunctionType and function not in seen:
        seen.add(function)
        yield function
        function = vars(function).get("__wrapped__")


@functools.lru_cache(maxsize=1024)
def globals_named(code: CodeType) -> tuple[str, ...]:
    instructions = (each for inner in nested_codes(code) for each in dis.get_instructions(inner))
    return tuple({each.argval: None for each in instructions if each.opname == "LOAD_GLOBAL"})


@functools.lru_cache(maxsize=4096)
def globals_assigned(code: CodeType) -> tuple[str, ...]:
    instructions = (each for inner in nested_codes(code) for each in body_instructions(inner))
    return tuple({each.argval: None for each in instructions if each.opname == "STORE_GLOBAL"})


class Instruction(NamedTuple):
    opname: str
    argval: Any


T = TypeVar("T", Instruction, dis.Instruction)

_CACHE = opcode.opmap.get("CACHE")  # 3.11 and later
_NAME_OPERATIONS, _CONSTANT_OPERATIONS = frozenset(opcode.hasname), frozenset(opcode.hasconst)
_SHIFTS = {"LOAD_GLOBAL": sys.version_info >= (3, 11), "LOAD_ATTR": sys.version_info >= (3, 12)}


def body_instructions(code: CodeType) -> Iterator[Instruction]:
    """Yield the instructions of a module's or class's body, resolving only names and constants.
    That is twenty times quicker than `dis`, which matters for a large library."""
    extension, bytecode = 0, code.co_code
    for operation, low in zip(bytecode[::2], bytecode[1::2], strict=True):
        if operation == _CACHE:
            continue
        name, argument = opcode.opname[operation], extension | low
        extension = argument << 8 if operation == opcode.EXTENDED_ARG else 0
        if operation in _NAME_OPERATIONS:
            yield Instruction(name, code.co_names[argument >> _SHIFTS.get(name, 0)])
        elif operation in _CONSTANT_OPERATIONS:
            yield Instruction(name, code.co_consts[argument])
        else:
            yield Instruction(name, argument)


def statements(instructions: Iterable[T]) -> Iterator[list[T]]:
    """Split instructions after each store or return. A condition stays with what it guards."""
    found = []
    for instruction in instructions:
        if instruction.opname not in ("EXTENDED_ARG", "NOP"):
            found.append(instruction)
        if instruction.opname.startswith(("STORE_", "RETURN_", "POP_TOP")):
            yield found
            found = []
