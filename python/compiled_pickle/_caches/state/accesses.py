"""Reads from bytecode what a function does with each variable, attribute and item that it names.

Whatever is not recognised is taken for a read.
"""

import dis
import enum
import functools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from .slots import Slot


class Use(enum.Enum):
    READ = enum.auto()
    CALL = enum.auto()  # of the value, which is not handed to other code
    WRITE = enum.auto()  # assigns to it or adds to it, and so learns nothing of its value
    COUNT = enum.auto()  # adds a constant or a length to it, or appends a constant, in every call


class Access(NamedTuple):
    scope: str  # "global", "free" or "local"; empty if it starts from the value of an expression
    name: str
    steps: tuple[Slot, ...]  # with ANY_ITEM where the key is computed
    use: Use


ANY_ITEM = Slot("[?")


class _Op(NamedTuple):
    name: str
    argument: Any
    effect: int  # on the depth of the stack
    offset: int


_SCOPES = {"GLOBAL": "global", "NAME": "global", "DEREF": "free", "FAST": "local"}
_SYNONYMS = {
    "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_CLASSDEREF": "LOAD_DEREF",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "DELETE_GLOBAL": "STORE_GLOBAL",
    "CALL_METHOD": "CALL",
    "CALL_FUNCTION": "CALL",
}
_PADDING = frozenset({"EXTENDED_ARG", "NOP", "NOT_TAKEN", "RESUME"})
_CALLS = ("PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_KW")
#: Where a call's result lies, relative to the callee. In 3.12 the call also takes a slot below it.
_CALLEE_DEPTH = -1 if sys.version_info[:2] == (3, 12) else 0
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_LOOKUPS = (("LOAD_GLOBAL", "hasattr"), ("LOAD_GLOBAL", "getattr"))
#: These add to a list, set or deque, and return nothing.
_ADDING_METHODS = frozenset({"append", "appendleft", "extend", "add", "update"})


def _ops(code: CodeType) -> Iterator[_Op]:
    """Yield the instructions, under names that are the same on every Python."""
    for each in dis.get_instructions(code):
        name, value, offset = each.opname.replace("_BORROW", ""), each.argval, each.offset
        effect = dis.stack_effect(each.opcode, each.arg, jump=False)
        if name in _PADDING:
            continue
        if name.count("_FAST") == 2:  # two instructions in one, since Python 3.13
            for verb, variable in zip(name.split("_")[::2], value, strict=True):
                yield _Op(f"{verb}_FAST", variable, 1 if verb == "LOAD" else -1, offset)
        elif name == "LOAD_GLOBAL" and effect == 2 and sys.version_info >= (3, 13):
            yield from (_Op(name, value, 1, offset), _Op("PUSH_NULL", None, 1, offset))
        elif name in ("DUP_TOP", "DUP_TOP_TWO"):
            count = 1 + name.count("TWO")
            yield from [_Op("COPY", count, 1, offset)] * count
        elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and each.argrepr == "[]"):
            yield _Op("SUBSCRIPT", None, -1, offset)
        elif name in ("BINARY_ADD", "INPLACE_ADD") or (
            each.argrepr in ("+", "+=") and "OP" in name
        ):
            yield _Op("ADD", None, -1, offset)
        elif name == "LOAD_METHOD" or (name == "LOAD_ATTR" and effect == 1):
            yield _Op("LOAD_METHOD", value, 1, offset)
        else:
            prefix = "JUMP " if each.opcode in _JUMPS else ""
            yield _Op(prefix + _SYNONYMS.get(name, name), value, effect, offset)


class _Code:
    def __init__(self, code: CodeType) -> None:
        self.ops = list(_ops(code))

    def names(self, start: int, count: int) -> list[str]:
        return [each.name for each in self.ops[start : start + count]]

    def operand_end(self, start: int, consumer: list[str]) -> int | None:
        """Return the index of `consumer`, if it directly follows one operand that begins at
        `start`."""
        depth = 0
        for index in range(start, len(self.ops)):
            op = self.ops[index]
            if depth == 1 and self.names(index, len(consumer)) == consumer:
                return index
            is_operand = op.name.startswith(("LOAD_", "BUILD_", "PUSH_NULL")) and op.effect > 0
            if "JUMP" in op.name or (depth == 0 and (index > start or not is_operand)):
                return None
            if op.name == "LOAD_METHOD" and depth == 0:
                return None
            depth += op.effect
            if depth < 0:
                return None
        return None

    def is_called(self, start: int) -> bool:
        """Whether the value that is on top at `start` is what a call calls."""
        depth = 0
        for op in self.ops[start:]:
            depth += op.effect
            if op.name in _CALLS and depth <= 0:
                return depth == _CALLEE_DEPTH
            if depth <= 0 or "JUMP" in op.name or op.name.startswith(("UNPACK", "COPY", "SWAP")):
                break
        return False

    def path(self, index: int) -> tuple[list[Slot], int]:
        """Follow the attributes and constant keys from `index`, and return where they end."""
        steps = []
        while index < len(self.ops):
            op = self.ops[index]
            if op.name == "LOAD_ATTR":
                steps.append(Slot(".", op.argument))
                index += 1
            elif self.names(index, 2) == ["LOAD_CONST", "SUBSCRIPT"]:
                steps.append(Slot("[", op.argument))
                index += 2
            else:
                break
        return steps, index

    def is_unconditional(self, index: int) -> bool:
        """Whether every call gets there, once or for each turn of a loop, short of an exception."""
        goal, twin = self.ops[index].offset, [op[:2] for op in self.ops[index : index + 3]]
        pending, seen, is_reached = [0], set(), False
        while pending:
            if (at := pending.pop()) in seen or at >= len(self.ops):
                continue
            seen.add(at)
            op = self.ops[at]
            if [each[:2] for each in self.ops[at : at + 3]] == twin:  # the compiler copies endings
                is_reached = True
            elif op.name.startswith("RETURN_") and op.name != "RETURN_GENERATOR":
                return False
            elif op.name.startswith("JUMP ") and "SETUP_" not in op.name:
                target = next(i for i, each in enumerate(self.ops) if each.offset >= op.argument)
                if op.argument <= goal < op.offset:
                    return False
                if not ("FOR_ITER" in op.name and op.offset < goal < op.argument):
                    pending.append(target)
                if "_IF_" in op.name or "FOR_ITER" in op.name or "SEND" in op.name:
                    pending.append(at + 1)
            elif op.name not in ("RAISE_VARARGS", "RERAISE"):
                pending.append(at + 1)
        return is_reached

    def addition(self, start: int, operand: int) -> Use:
        """Classify `x += y` as COUNT or WRITE. It begins at `start`, and `y` at `operand`."""
        if (end := self.operand_end(operand, ["ADD"])) is None:
            return Use.WRITE
        first = next(op for op in self.ops[operand:] if op.name != "PUSH_NULL")
        is_constant = first.name == "LOAD_CONST" and end == operand + 1
        is_length = first[:2] == ("LOAD_GLOBAL", "len") and self.ops[end - 1].name == "CALL"
        is_count = (is_constant or is_length) and self.is_unconditional(start)
        return Use.COUNT if is_count else Use.WRITE

    def stores_sum(self, start: int, end: int) -> int | None:
        """If the statement is `x = x + y`, or `x += y` on a variable, return where it ends."""
        if (added := self.operand_end(end, ["ADD"])) is None:
            return None
        target = [op[:2] for op in self.ops[start:end]]
        name, argument = target.pop()
        target.append(("STORE_SUBSCR" if name == "SUBSCRIPT" else f"STORE_{name[5:]}", argument))
        after = added + 1 + len(target)
        return after if [op[:2] for op in self.ops[added + 1 : after]] == target else None

    def use(self, start: int, end: int) -> tuple[list[Slot], Use]:
        """Return any further steps of the path from `start` to `end`, and how it is used."""
        following, op = self.names(end, 2), self.ops[min(end, len(self.ops) - 1)]
        key = Slot("[", op.argument) if op.name == "LOAD_CONST" else ANY_ITEM
        if self.stores_sum(start, end):
            return [], self.addition(start, end)
        if following == ["COPY", "LOAD_ATTR"] and op.argument == 1:
            return [Slot(".", self.ops[end + 1].argument)], self.addition(start, end + 2)
        if (at := self.operand_end(end, ["COPY", "COPY", "SUBSCRIPT"])) is not None:
            return [key if at == end + 1 else ANY_ITEM], self.addition(start, at + 3)
        if (at := self.operand_end(end, ["STORE_SUBSCR"])) is not None:
            return [key if at == end + 1 else ANY_ITEM], Use.WRITE
        if op.name == "STORE_ATTR":
            return [Slot(".", op.argument)], Use.WRITE
        if op.name == "LOAD_METHOD":
            return self._method(start, end)
        before = [each[:2] for each in self.ops[:start][-2:] if each.name != "PUSH_NULL"][-1:]
        if before and before[0] in _LOOKUPS and op.name == "LOAD_CONST":
            return [Slot(".", op.argument)], Use.READ
        return [], Use.CALL if op.name == "LOAD_SUPER_ATTR" or self.is_called(end) else Use.READ

    def _method(self, start: int, index: int) -> tuple[list[Slot], Use]:
        name = self.ops[index].argument
        rest = [each for each in self.names(index + 1, 4) if each != "PRECALL"]
        has_constant = rest[:2] == ["LOAD_CONST", "CALL"]
        if name == "append" and has_constant and self.is_unconditional(start):
            return [Slot("()", name)], Use.COUNT
        if name == "get" and (has_constant or rest[:3] == ["LOAD_CONST", "LOAD_CONST", "CALL"]):
            return [Slot("get", self.ops[index + 1].argument)], Use.READ
        return [Slot("()", name)], Use.WRITE if name in _ADDING_METHODS else Use.CALL

    def accesses(self) -> Iterator[Access]:
        followed: set[int] = set()
        for index, op in enumerate(self.ops):
            verb, _, rest = op.name.partition("_")
            if index in followed:
                continue
            if verb == "STORE" and rest in ("GLOBAL", "DEREF"):
                yield Access(_SCOPES[rest], op.argument, (), Use.WRITE)
            elif op.name in ("LOAD_ATTR", "LOAD_METHOD"):
                is_call = op.name == "LOAD_METHOD"
                step = Slot("()" if is_call else ".", op.argument)
                yield Access("", "", (step,), Use.CALL if is_call else Use.READ)
            elif verb == "LOAD" and rest in _SCOPES:
                steps, end = self.path(index + 1)
                more, use = self.use(index, end)
                last = self.stores_sum(index, end) or end
                followed.update(range(index, end), range(last - (end - index), last))
                if more and self.ops[end].name in ("LOAD_METHOD", "COPY"):
                    followed.add(end + (self.ops[end].name == "COPY"))
                yield Access(_SCOPES[rest], op.argument, (*steps, *more), use)


@functools.lru_cache(maxsize=4096)
def accesses_in(code: CodeType) -> tuple[Access, ...]:
    """Return the accesses in the code and its nested functions, whose locals get no scope."""
    found = list(_Code(code).accesses())
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        for access in accesses_in(inner):
            is_own = access.scope == "free" and access.name not in inner.co_freevars
            if access.scope == "local" or is_own:
                access = access._replace(scope="")
            found.append(access._replace(use=Use.WRITE) if access.use is Use.COUNT else access)
    return tuple(found)
