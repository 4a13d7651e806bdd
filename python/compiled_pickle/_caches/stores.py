"""Reads from bytecode what a function stores outside itself, and what each value depends on."""

import dis
import functools
import inspect
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from .._fingerprint.bytecode import ATTRIBUTE_LOADS, CONSTANT_LOADS, nested_codes, statements

Instructions = list[dis.Instruction]

_CONTAINERS = frozenset(
    {"list", "set", "dict", "bytearray", "int", "float"}
    | {"collections", "defaultdict", "deque", "Counter", "OrderedDict"}
)
_OWNERS = frozenset({"self", "cls"})
SHARED_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF")
_PREAMBLE = ("RESUME", "MAKE_CELL", "COPY_FREE_VARS", "JUMP", "NOT_TAKEN", "END_FOR", "POP_ITER")


class Store(NamedTuple):
    """One statement that assigns to a global, an attribute, a closure variable or an item."""

    name: str  # for an item, the table's name followed by "[]"
    parameters: frozenset[str]  # those on which the value depends, other than `self`
    is_state: bool  # it is an empty container or a flag, which is there to be changed
    is_memo: bool = False  # for `table[key] = value`: the value depends on the key alone


def unconditional(statement: Instructions) -> Instructions:
    jumps = [index for index, each in enumerate(statement) if each.opname.startswith("POP_JUMP")]
    rest = statement[jumps[-1] + 1 :] if jumps else statement
    return [each for each in rest if not each.opname.startswith(_PREAMBLE)]


def names_in(instructions: Instructions) -> list[str]:
    return [each.argval for each in instructions if each.opname in SHARED_LOADS + ATTRIBUTE_LOADS]


def has_call(instructions: Instructions) -> bool:
    return any(each.opname.startswith("CALL") for each in instructions)


class Flow:
    """Which parameters each local variable may depend on, whatever the order of the statements."""

    def __init__(self, code: CodeType) -> None:
        self.code, self.statements = code, list(statements(dis.get_instructions(code)))
        stars = sum(
            bool(code.co_flags & flag) for flag in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)
        )
        count = code.co_argcount + code.co_kwonlyargcount + stars
        self.parameters = frozenset(code.co_varnames[:count]) - _OWNERS
        self._sources: dict[str, set[str]] = defaultdict(set)
        read: list[str] = []
        for statement in self.statements:
            last = statement[-1]
            # The later targets of `a, b = ...` have no instructions of their own.
            read = self.variables(unconditional(statement)) if len(statement) > 1 else read
            if last.opname.startswith(("STORE_FAST", "STORE_DEREF")):
                targets = list(last.argval) if isinstance(last.argval, tuple) else [last.argval]
            else:  # `model.fit(x)` and `model.scale = x` change the model
                targets = (
                    read[:1] if last.opname == "POP_TOP" else read[-1:] * ("STORE" in last.opname)
                )
            for target in targets:
                self._sources[target].update(read)

    def variables(self, instructions: Instructions) -> list[str]:
        """The local variables that they read."""
        found: list[str] = []
        for each in instructions:
            is_cell = each.opname in ("LOAD_DEREF", "LOAD_CLOSURE")
            if "LOAD_FAST" in each.opname or (is_cell and each.argval in self.code.co_cellvars):
                found += each.argval if isinstance(each.argval, tuple) else [each.argval]
        return [name for name in found if name not in _OWNERS]

    def parameters_of(self, instructions: Instructions, given: object = None) -> frozenset[str]:
        """Those that they depend on other than through the variable that is `given`."""
        found = self.variables(instructions)
        for name in found:
            found += self._sources[name].difference(found) if name != given else ()
        return self.parameters.intersection(found) - {given}

    def is_empty(self, value: Instructions) -> bool:
        constants = (each.argval for each in value if each.opname in CONSTANT_LOADS)
        is_zero = all(each in (0, None, "", ()) for each in constants)
        return is_zero and _CONTAINERS.issuperset(names_in(value)) and not self.variables(value)

    def store(self, name: str, value: Instructions) -> Store:
        is_flag = bool(self.parameters) and not has_call(value) and not self.variables(value)
        return Store(name, self.parameters_of(value), is_flag or self.is_empty(value))

    def item_store(self, statement: Instructions) -> Store:
        """The instructions give the value, the table and the key, in that order."""
        *value, key, _ = statement
        names = names_in(value) or [""]
        found = self.store(f"{names[-1]}[]", value[:-1])
        is_memo = names.count(names[-1]) == 1 and found.parameters <= set(self.variables([key]))
        return found._replace(is_memo=is_memo)

    def stores(self) -> Iterator[Store]:
        for statement in map(unconditional, self.statements):
            last, value = statement[-1], statement[:-1]
            if last.opname == "STORE_SUBSCR" and len(value) > 2:
                yield self.item_store(statement)
            elif last.opname in ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"):
                value = value[:-1] if last.opname == "STORE_ATTR" else value
                if [(each.opname, each.argval) for each in value] != [("LOAD_CONST", None)]:
                    yield self.store(last.argval, value)
            # What is fitted to the rows after it has been stored depends on them no less.
            names = names_in(statement)
            if any("fit" in name.split("_") for name in names) and self.parameters_of(statement):
                yield from (Store(name, self.parameters_of(statement), True) for name in names)

    def calls(self) -> Iterator[tuple[str, frozenset[str]]]:
        """The name of each callee, and the parameters on which its arguments depend."""
        instructions = [each for statement in self.statements for each in statement]
        for start, load in enumerate(instructions):
            if load.opname in SHARED_LOADS + ATTRIBUTE_LOADS:
                depth, end = 0, len(instructions)
                for index in range(start + 1, end):
                    each = instructions[index]
                    depth += dis.stack_effect(each.opcode, each.arg, jump=False)
                    if depth <= 0 and each.opname.startswith(("CALL", "STORE", "RETURN")):
                        end = index
                        break
                yield load.argval, self.parameters_of(instructions[start + 1 : end])


@functools.lru_cache(maxsize=1024)
def stores_in(code: CodeType) -> list[Store]:
    return [store for inner in nested_codes(code) for store in Flow(inner).stores()]


@functools.lru_cache(maxsize=1024)
def calls_in(code: CodeType) -> list[tuple[str, frozenset[str]]]:
    return [call for inner in nested_codes(code) for call in Flow(inner).calls()]


def returns_empty(code: CodeType) -> bool:
    flow = Flow(code)
    return all(map(flow.is_empty, flow.statements))


def _tally_of(statement: Instructions) -> str | None:
    """The variable that a statement only adds to: `n += 1`, `log.append(x)`, `table[k] += x`."""
    first, last = statement[0], statement[-1]
    if last.opname in ("STORE_GLOBAL", "STORE_DEREF"):
        return last.argval
    if len(statement) < 4:
        return None
    if last.opname == "STORE_SUBSCR":
        is_augmented = any(each.opname in ("COPY", "DUP_TOP_TWO") for each in statement)
        table = first if is_augmented else statement[-3]
        return table.argval if table.opname in SHARED_LOADS else None
    appends = last.opname == "POP_TOP" and statement[1].argval in ("append", "extend")
    return first.argval if appends and first.opname in SHARED_LOADS else None


@functools.lru_cache(maxsize=1024)
def tallies_and_reads(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The variables that the code adds to, and the names that it reads for any other purpose."""
    tallies, reads = set(), set()
    for inner in nested_codes(code):
        for statement in statements(dis.get_instructions(inner)):
            own = unconditional(statement)
            tally = _tally_of(own)
            tallies.add(tally)
            reads |= {name for name in names_in(own) if name != tally}
            reads.update(names_in([each for each in statement if each not in own]))
    return frozenset(filter(None, tallies)), frozenset(reads)
