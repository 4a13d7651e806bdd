"""Reads from a library's bytecode what it gives each name in a module or class."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from .._attributes import dict_of
from .bytecode import (
    ATTRIBUTE_LOADS,
    CONSTANT_LOADS,
    Instruction,
    instructions_of,
    nested_codes,
    statements,
)
from .origins import is_standard

#: The methods of lists and dicts that replace, move or remove entries.
_EDITING_METHODS = frozenset(
    {"clear", "insert", "pop", "popitem", "remove", "reverse", "sort", "update"}
)


class Binding(NamedTuple):
    """One statement that gives a name its value."""

    mentions: frozenset[str]
    constant: tuple[object, ...]  # holds the constant, if the statement assigns just that
    line: int | None  # of the function, if the statement is a def without decorators
    is_import: bool
    is_decorated: bool
    literal: tuple[object, ...]  # holds the list or dict, if the statement spells one out
    path: tuple[str, ...]  # the parts of the dotted name, if the statement assigns just that
    defaults: tuple[object, ...]  # of the function, if they are all constants


def _literal(instructions: list[Instruction]) -> tuple[object, ...]:
    stack: list[Any] = []

    def pop(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    with contextlib.suppress(IndexError):  # a part of it was computed
        for opname, argument in instructions:
            if opname in CONSTANT_LOADS:
                stack.append(argument)
            elif opname == "BUILD_LIST":
                stack.append(pop(argument))
            elif opname == "LIST_EXTEND" and list(map(type, stack[-2:])) == [list, tuple]:
                stack[-2].extend(stack.pop())
            elif opname == "BUILD_CONST_KEY_MAP":
                stack.append(dict(zip(stack.pop(), pop(argument), strict=True)))
            elif opname == "BUILD_MAP":
                flat = pop(2 * argument)
                stack.append(dict(zip(flat[::2], flat[1::2], strict=True)))
            elif opname == "MAP_ADD" and type(stack[-3]) is dict:  # a long dict is built in parts
                key, value = pop(2)
                stack[-1][key] = value
            elif opname == "DICT_UPDATE" and list(map(type, stack[-2:])) == [dict, dict]:
                stack[-2].update(stack.pop())
            else:
                stack.clear()
        return (stack[-1],) if type(stack[-1]) in (list, dict) else ()
    return ()


def _path(loads: list[Instruction]) -> tuple[str, ...]:
    opnames = [each.opname for each in loads]
    is_dotted = opnames[:1] == ["LOAD_NAME"] and set(opnames[1:]) == {"LOAD_ATTR"}
    return tuple(each.argval for each in loads) if is_dotted else ()


def _binding(instructions: list[Instruction]) -> Binding:
    *before, store = instructions
    arguments = [each.argval for each in before]
    codes = [each for each in arguments if isinstance(each, CodeType)]
    names = {each.opname for each in before}
    is_single = bool(before) and "JUMP_FORWARD" not in names  # or it is a conditional expression
    is_constant = is_single and before[-1].opname in CONSTANT_LOADS
    is_display = is_single and before[-1].opname.startswith(("BUILD_", "LIST_", "MAP_", "DICT_"))
    loads = [each for each in before if each.opname != "RESUME"]
    calls = [each.opname for each in before if each.opname != "PRECALL"][-2:]
    is_def = codes and codes[-1].co_name == store.argval and "FUNCTION" in before[-1].opname
    # A lambda among the defaults would have its own before them.
    has_defaults = is_def and len(codes) == 1 and type(loads[0].argval) is tuple
    return Binding(
        frozenset(each for each in arguments if isinstance(each, str)),
        (arguments[-1],) if is_constant else (),
        codes[-1].co_firstlineno if is_def and not before[-1].opname.startswith("CALL") else None,
        not names.isdisjoint({"IMPORT_FROM", "IMPORT_NAME"}),
        [name[:4] for name in calls] == ["CALL", "CALL"],
        _literal(before) if is_display else (),
        _path(loads),
        loads[0].argval if has_defaults else (),
    )


def _is_edit(instruction: Instruction) -> bool:
    opname, argument = instruction
    if opname in ATTRIBUTE_LOADS:
        return argument in _EDITING_METHODS
    return opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")


class Definition:
    """The bytecode of a library's module."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self._bindings: dict[str, dict[str, list[Binding]]] = {}

    def bindings(self, qualname: str) -> dict[str, list[Binding]]:
        """Return the assignments in the body of a class, or of the module if `qualname` is
        empty."""
        if qualname not in self._bindings:
            bodies = [self.code]
            for name in filter(None, qualname.split(".")):
                constants = (each for body in bodies for each in body.co_consts)
                bodies = [c for c in constants if isinstance(c, CodeType) and c.co_name == name]
            found = self._bindings[qualname] = {}
            for each in (each for body in bodies for each in statements(instructions_of(body))):
                if each[-1].opname in ("STORE_NAME", "STORE_GLOBAL"):
                    found.setdefault(each[-1].argval, []).append(_binding(each))
        return self._bindings[qualname]

    def _mentioning(self, name: str) -> Iterator[CodeType]:
        codes = nested_codes(self.code)
        return (code for code in codes if name in code.co_names or name in code.co_consts)

    def mentions(self, name: str) -> bool:
        return any(self._mentioning(name))

    def changes(self, name: str) -> bool:
        """Whether the library itself assigns to a global or an attribute of this name."""
        return any(
            (each.argval == name and each.opname in ("STORE_GLOBAL", "STORE_ATTR"))
            or (each.argval == "setattr" and name in code.co_consts)
            for code in self._mentioning(name)
            for each in instructions_of(code)
        )

    def edits(self, name: str) -> bool:
        """Whether the library itself may edit in place the list or dict of this name."""
        return any(
            any(each.argval == name for each in statement) and any(map(_is_edit, statement))
            for code in self._mentioning(name)
            for statement in statements(instructions_of(code))
        )


@functools.lru_cache(maxsize=256)
def definition_of(module: str) -> Definition | None:
    loader = getattr(dict_of(sys.modules.get(module)).get("__spec__"), "loader", None)
    try:
        code = None if is_standard(module) or loader is None else loader.get_code(module)
    except (AttributeError, ImportError, OSError, SyntaxError):  # it has no source to compare with
        return None
    return code and Definition(code)
