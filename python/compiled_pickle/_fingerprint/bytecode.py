"""Reads this Python's bytecode, and describes its opcodes to the C walk."""

import dis
import functools
import opcode
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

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
    instructions = (each for inner in nested_codes(code) for each in instructions_of(inner))
    return tuple({each.argval: None for each in instructions if each.opname == "LOAD_GLOBAL"})


@functools.lru_cache(maxsize=4096)
def globals_assigned(code: CodeType) -> tuple[str, ...]:
    instructions = (each for inner in nested_codes(code) for each in instructions_of(inner))
    return tuple({each.argval: None for each in instructions if each.opname == "STORE_GLOBAL"})


class Instruction(NamedTuple):
    opname: str
    argval: Any


_CACHE = opcode.opmap.get("CACHE")  # 3.11 and later
_NAME_OPERATIONS, _CONSTANT_OPERATIONS = frozenset(opcode.hasname), frozenset(opcode.hasconst)
#: How many low bits of an argument are flags, beside the index of a name.
_SHIFTS = {
    "LOAD_GLOBAL": sys.version_info >= (3, 11),
    "LOAD_ATTR": sys.version_info >= (3, 12),
    "LOAD_SUPER_ATTR": 2,
}


def decoded(code: CodeType) -> list[tuple[int, int]]:
    """Return each instruction's opcode and whole argument. That is many times quicker than `dis`,
    which matters for a large library."""
    found, extension, bytecode = [], 0, code.co_code
    for operation, low in zip(bytecode[::2], bytecode[1::2], strict=True):
        if operation == _CACHE:
            continue
        if operation == opcode.EXTENDED_ARG:
            extension = (extension | low) << 8
        else:
            found.append((operation, extension | low))
            extension = 0
    return found


def resolved(code: CodeType, operation: int, argument: int) -> Instruction:
    """Look up a name or a constant. Any other argument stays a number."""
    name = opcode.opname[operation]
    if operation in _NAME_OPERATIONS:
        return Instruction(name, code.co_names[argument >> _SHIFTS.get(name, 0)])
    if operation in _CONSTANT_OPERATIONS:
        return Instruction(name, code.co_consts[argument])
    return Instruction(name, argument)


def variables_of(code: CodeType, operation: int, argument: int) -> tuple[str, ...]:
    """Return the local or enclosing variables that an instruction names. Since Python 3.13, there
    can be two."""
    if operation not in opcode.haslocal and operation not in opcode.hasfree:
        return ()
    if sys.version_info < (3, 11) and operation in opcode.hasfree:
        return ((code.co_cellvars + code.co_freevars)[argument],)
    names = (*dict.fromkeys(code.co_varnames + code.co_cellvars), *code.co_freevars)
    is_pair = opcode.opname[operation].count("_FAST") == 2
    return (names[argument >> 4], names[argument & 15]) if is_pair else (names[argument],)


def stack_effect(operation: int, argument: int) -> int:
    """Where there is a jump, it is not taken."""
    has_argument = operation >= opcode.HAVE_ARGUMENT  # before Python 3.13, no other may get one
    return dis.stack_effect(operation, argument if has_argument else None, jump=False)


def instructions_of(code: CodeType) -> Iterator[Instruction]:
    return (resolved(code, *each) for each in decoded(code))


def statements(instructions: Iterable[Instruction]) -> Iterator[list[Instruction]]:
    """Split instructions after each store or return. A condition stays with what it guards."""
    found = []
    for instruction in instructions:
        if instruction.opname != "NOP":
            found.append(instruction)
        if instruction.opname.startswith(("STORE_", "RETURN_", "POP_TOP")):
            yield found
            found = []
