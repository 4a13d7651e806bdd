"""Follows a pickle's opcodes to find its structure. Nothing is imported, built or called."""

import dataclasses
import pickletools
from collections.abc import Callable, Iterator
from typing import Any

MAX_BYTES = 1 << 30
MAX_OPCODES = 20_000_000

_TEXT = {"UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"}
_OLD_TEXT = {"STRING", "SHORT_BINSTRING", "BINSTRING"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_CONTAINERS = {"DICT": "dict", "LIST": "list", "TUPLE": "tuple", "SET": "set"}


class FormatError(Exception):
    """A file is damaged, or is not what it should be."""


@dataclasses.dataclass(eq=False, slots=True)
class Item:
    """A value in a pickle.

    kind: "text", "atom", "global", "call", "stored" (a persistent id), or a container's.
    parts: a container's members, a call's callable and arguments, or the persistent id.
    """

    kind: str
    value: Any = None
    parts: list["Item"] = dataclasses.field(default_factory=list)
    pairs: list[tuple["Item", "Item"]] = dataclasses.field(default_factory=list)
    state: "Item | None" = None
    span: tuple[int, int] = (0, 0)  # of a text: the opcode that pushed it this time
    source: "Item | None" = None  # of a text that was fetched from the memo: its first use

    def get(self, key: str) -> "Item | None":
        return next((v for k, v in self.pairs if k.kind == "text" and k.value == key), None)

    @property
    def callee(self) -> str | None:
        is_named = self.kind == "call" and self.parts and self.parts[0].kind == "global"
        return self.parts[0].value if is_named else None

    @property
    def arguments(self) -> list["Item"]:
        return self.parts[1].parts if self.kind == "call" and len(self.parts) > 1 else []


@dataclasses.dataclass
class Scan:
    start: int
    end: int = 0
    root: Item = dataclasses.field(default_factory=lambda: Item("atom"))
    items: list[Item] = dataclasses.field(default_factory=list)  # every one, in order
    frames: list[tuple[int, int]] = dataclasses.field(default_factory=list)


class _Machine:
    def __init__(self, start: int) -> None:
        self.scan = Scan(start)
        self.stack: list[Item] = []
        self.marks: list[int] = []
        self.memo: dict[int, Item] = {}

    def push(self, item: Item) -> None:
        self.stack.append(item)
        self.scan.items.append(item)

    def operands(self, opcode: Any) -> list[Item]:
        before = opcode.stack_before
        if pickletools.markobject in before:
            start = self.marks.pop() - before.index(pickletools.markobject)
        else:
            start = len(self.stack) - len(before)
        if not 0 <= start <= len(self.stack):
            raise IndexError(start)
        taken, self.stack[start:] = self.stack[start:], []
        return taken

    def fetch(self, item: Item, span: tuple[int, int]) -> None:
        if item.kind == "text":
            self.push(Item("text", item.value, span=span, source=item.source or item))
        else:
            self.stack.append(item)

    def step(self, opcode: Any, argument: Any, span: tuple[int, int]) -> None:
        name = opcode.name
        if name in _TEXT or name in _OLD_TEXT:
            self.push(Item("text", argument, span=span))
        elif name.endswith("PUT") or name == "MEMOIZE":
            self.memo[len(self.memo) if argument is None else argument] = self.stack[-1]
        elif name.endswith("GET") or name == "DUP":
            self.fetch(self.stack[-1] if argument is None else self.memo[argument], span)
        elif name == "MARK":
            self.marks.append(len(self.stack))
        elif name == "FRAME":
            self.scan.frames.append(span)
        elif name == "POP" and self.marks and self.marks[-1] == len(self.stack):
            self.marks.pop()
        else:
            self.combine(name, argument, self.operands(opcode), bool(opcode.stack_after))

    def combine(self, name: str, argument: Any, taken: list[Item], has_result: bool) -> None:
        container = _CONTAINERS.get(
            name.removeprefix("EMPTY_").removeprefix("FROZEN").rstrip("123")
        )
        if name == "STOP":
            self.scan.root = taken[0]
        elif name in ("APPEND", "APPENDS", "ADDITEMS", "SETITEM", "SETITEMS", "BUILD"):
            self.extend(name, taken[0], taken[1:])
        elif container == "dict":
            self.push(Item("dict", pairs=list(zip(taken[::2], taken[1::2], strict=True))))
        elif container:
            self.push(Item(container, parts=taken))
        elif name == "GLOBAL":
            self.push(Item("global", argument.replace(" ", ".")))
        elif name == "STACK_GLOBAL":
            self.push(Item("global", f"{taken[0].value}.{taken[1].value}"))
        elif name in ("REDUCE", "NEWOBJ", "NEWOBJ_EX", "OBJ", "INST"):
            self.push(Item("call", parts=taken))
        elif name in ("BINPERSID", "PERSID"):
            self.push(Item("stored", parts=taken))
        elif has_result:
            self.push(Item("atom", _CONSTANTS.get(name, argument)))

    def extend(self, name: str, target: Item, added: list[Item]) -> None:
        if name == "BUILD":
            target.state = added[0]
        elif name.startswith("SETITEM"):
            target.pairs += zip(added[::2], added[1::2], strict=True)
        else:
            target.parts += added
        self.stack.append(target)


def scan(file: Any) -> Scan:
    """Read one pickle from where `file` stands. Its read(n) must not allocate n bytes up front."""
    machine = _Machine(file.tell())
    try:
        for count, (opcode, argument, at) in enumerate(pickletools.genops(file)):
            assert at is not None
            if count > MAX_OPCODES or file.tell() - machine.scan.start > MAX_BYTES:
                raise FormatError("its pickle is over the limit of 1 GiB or 20 million opcodes")
            machine.step(opcode, argument, (at, file.tell()))
    except (ValueError, IndexError, KeyError, OverflowError) as error:
        raise FormatError("its pickle is truncated or damaged") from error
    machine.scan.end = file.tell()
    return machine.scan


def paths(root: Item, skipped: Callable[[str], bool]) -> Iterator[tuple[Item, Callable[[], str]]]:
    """Every item under the root, once, with a function that spells the keys which lead to it."""
    seen = {root}
    pending: list[tuple[Item, Any]] = [(root, None)]
    while pending:
        item, trail = pending.pop()

        def spell(trail: Any = trail) -> str:
            names = []
            while trail is not None:
                name, trail = trail
                names.append(name)
            return ".".join(name for name in reversed(names) if name and not skipped(name))

        yield item, spell
        following = [(v, str(k.value) if k.kind in ("text", "atom") else "") for k, v in item.pairs]
        following += [(p, str(i) if item.kind == "list" else "") for i, p in enumerate(item.parts)]
        following += [(item.state, "")] if item.state else []
        for child, name in reversed(following):
            if child not in seen:
                seen.add(child)
                pending.append((child, (name, trail) if name else trail))
