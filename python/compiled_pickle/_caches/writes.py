"""Reads from bytecode how a function writes to each variable, and which it reads for any other end.

A variable is known by its name alone, whether it is a global, a closure variable, a parameter or
an attribute. A statement that is not understood counts as reading all that it names.
"""

import dis
import enum
import functools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from .._fingerprint.bytecode import ATTRIBUTE_LOADS, nested_codes
from .stores import SHARED_LOADS, Flow, Instructions, has_call, unconditional

_ADDING = ("append", "extend", "add", "update")
_LOADS = (*SHARED_LOADS, *ATTRIBUTE_LOADS, "LOAD_NAME")
_COPIES = ("COPY", "DUP_TOP", "DUP_TOP_TWO")


class Kind(enum.Enum):
    COUNT = enum.auto()  # the same for every row: `n += 1`, `calls.append(None)`
    RESET = enum.auto()  # `n = 0`, `log.clear()`
    LOG = enum.auto()  # `calls.append(x)`, where `x` is a parameter
    MEMO = enum.auto()  # `table[key] = f(key)`, under a condition
    ASSIGN = enum.auto()  # a value that does not depend on the variable's last one
    FLAG = enum.auto()  # `self.loaded = True`, under a condition
    GATHER = enum.auto()  # anything else


class Write(NamedTuple):
    name: str
    kind: Kind
    parameters: frozenset[str]  # those on which the value depends
    code: CodeType


class Read(NamedTuple):
    name: str
    code: CodeType
    is_test: bool  # `key in table`


def loaded_by(instruction: dis.Instruction) -> tuple[str, ...]:
    if "LOAD_FAST" in instruction.opname or instruction.opname in _LOADS:
        name = instruction.argval
        return name if isinstance(name, tuple) else (name,)
    return ()


def _is_constant(value: Instructions) -> bool:
    return not has_call(value) and not any(map(loaded_by, value))


def _last_operand(instructions: Instructions) -> int:
    """Where the expression that they end in begins, or 0 if that is not clear."""
    depth = 0
    for index, each in reversed(list(enumerate(instructions))):
        depth += dis.stack_effect(each.opcode, each.arg, jump=False)
        if depth > 0:
            return index if depth == 1 else 0
    return 0


def _leading_names(statement: Instructions) -> list[str]:
    """For `self.log.append(x)`, those three."""
    names = list(loaded_by(statement[0]))
    for each in statement[1:] if len(names) == 1 else ():
        if each.opname not in ATTRIBUTE_LOADS:
            break
        names.append(each.argval)
    return names


def _without(value: Instructions, key: Instructions) -> Instructions:
    """The value's instructions, less each place where they compute the key again."""
    pattern, kept = [(each.opname, each.argval) for each in key], []
    for instruction in value:
        kept.append(instruction)
        if [(each.opname, each.argval) for each in kept[-len(key) :]] == pattern:
            del kept[-len(key) :]
    return kept


class _Reader:
    def __init__(self, code: CodeType) -> None:
        self._flow = Flow(code)
        #: Whether a condition has come before, so that a statement may run for some rows only.
        self._is_conditional = False

    def _write(self, name: str, kind: Kind, value: Instructions) -> Write:
        return Write(name, kind, self._flow.parameters_of(value), self._flow.code)

    def _addition(self, name: str, value: Instructions) -> Write:
        is_steady = not self._is_conditional and self._flow.parameters_of(value) <= {name}
        return self._write(name, Kind.COUNT if is_steady else Kind.GATHER, value)

    def _assignment(self, name: str, value: Instructions) -> Write:
        if any(name in loaded_by(each) for each in value):
            return self._addition(name, value)
        if value and self._flow.is_empty(value):
            return self._write(name, Kind.RESET, value)
        if self._is_conditional and len(value) == 1 and value[0].argval is True:
            return self._write(name, Kind.FLAG, value)
        if value and _is_constant(value):
            return self._addition(name, value)
        return self._write(name, Kind.ASSIGN if value else Kind.GATHER, value)

    def _item(self, body: Instructions, previous: Instructions) -> Write | None:
        if any(each.opname in _COPIES for each in body):  # `table[key] += 1`
            return self._addition(path[-1], body) if (path := _leading_names(body)) else None
        start = _last_operand(body)
        table, key = body[:start], body[start:]
        if not table or not (names := loaded_by(table[-1])):
            return None
        name, value = names[-1], table[: _last_operand(table)]
        if not value and len(previous) > 2 and previous[-2].opname in _COPIES:
            value = previous[:-2]  # `result = table[key] = ...`
        if not value or any(name in loaded_by(each) for each in value):
            return self._addition(name, body) if value else self._write(name, Kind.GATHER, body)
        if _is_constant(value + key):
            return self._addition(name, value)
        variable = key[0].argval if len(key) == 1 else None
        is_memo = (
            self._is_conditional
            and self._flow.parameters_of(value)
            and not self._flow.parameters_of(_without(value, key), variable) - {name}
        )
        return self._write(name, Kind.MEMO if is_memo else Kind.ASSIGN, value + key)

    def _call(self, body: Instructions) -> Write | None:
        *_, name, method = ["", "", *_leading_names(body)]
        if name and method == "clear":
            return self._write(name, Kind.RESET, [])
        if not name or method not in _ADDING:
            return None
        arguments = body[len(_leading_names(body)) :]
        loaded = [each for instruction in arguments for each in loaded_by(instruction)]
        is_bare = len(loaded) == 1 and not any(
            each.opname.startswith("BINARY") for each in arguments
        )
        if is_bare and loaded[0] in self._flow.parameters and not self._is_conditional:
            return self._write(name, Kind.LOG, arguments)
        return self._addition(name, arguments)

    def _write_in(self, statement: Instructions, previous: Instructions) -> Write | None:
        *body, last = statement
        if not body or body[-1].opname in _COPIES:  # the value is used as well as stored
            return None
        if last.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            return self._assignment(last.argval, body)
        if last.opname == "STORE_ATTR":
            is_augmented = any(each.opname in _COPIES for each in body)
            return self._assignment(
                last.argval, body[: None if is_augmented else _last_operand(body)]
            )
        if last.opname == "STORE_SUBSCR":
            return self._item(body, previous)
        return self._call(body) if last.opname in ("POP_TOP", "RETURN_VALUE") else None

    def uses(self) -> Iterator[Write | Read]:
        previous: Instructions = []
        assigned: set[str] = set()  # whatever they held before the call, it is not read
        for statement in self._flow.statements:
            own, code = unconditional(statement), self._flow.code
            self._is_conditional |= any(each.opname.startswith("POP_JUMP") for each in statement)
            write = self._write_in(own, previous)
            if write is not None:
                yield write
            for each, following in zip(statement, [*statement[1:], statement[-1]], strict=True):
                texts = [each.argval] if each.opname == "LOAD_CONST" else []  # for `getattr`
                for name in (*loaded_by(each), *(text for text in texts if type(text) is str)):
                    is_target = write is not None and name == write.name and each in own
                    # A local variable gets another's value only by a statement that reads that.
                    is_local = "LOAD_FAST" in each.opname and name not in self._flow.parameters
                    if not is_target and not is_local and name not in assigned:
                        yield Read(name, code, following.opname == "CONTAINS_OP")
            is_whole = own[-1].opname == "STORE_ATTR" and not self._is_conditional
            if write is not None and write.kind is Kind.ASSIGN and is_whole:
                assigned.add(write.name)
            previous = own


@functools.lru_cache(maxsize=1024)
def uses_in(code: CodeType) -> list[Write | Read]:
    return [use for inner in nested_codes(code) for use in _Reader(inner).uses()]
