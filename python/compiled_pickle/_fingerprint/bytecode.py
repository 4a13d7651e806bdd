"""What is known of this Python's bytecode: for the C walk, and for reading it in Python."""

import dis
import functools
import opcode
import re
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from .. import _core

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
    """The globals that are named in the strings of code that calls eval or exec."""
    text = " ".join(constant for constant in code.co_consts if isinstance(constant, str))
    return {name: namespace[name] for name in re.findall(r"\w+", text) if name in namespace}


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions and classes within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


@functools.lru_cache(maxsize=1024)
def globals_named(code: CodeType) -> tuple[str, ...]:
    instructions = (each for inner in nested_codes(code) for each in dis.get_instructions(inner))
    return tuple({each.argval: None for each in instructions if each.opname == "LOAD_GLOBAL"})


def statements(code: CodeType) -> Iterator[list[dis.Instruction]]:
    """The instructions, cut after each store or return. A condition stays with what it guards."""
    found = []
    for instruction in dis.get_instructions(code):
        if instruction.opname not in ("EXTENDED_ARG", "NOP"):
            found.append(instruction)
        if instruction.opname.startswith(("STORE_", "RETURN_", "POP_TOP")):
            yield found
            found = []
