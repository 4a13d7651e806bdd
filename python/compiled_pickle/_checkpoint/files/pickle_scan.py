"""Finds the structure of a pickle. Nothing is imported, built or called.

The core follows the opcodes, and returns an outline that src/checkpoint/outline.c describes. An
item is "marked" if it has one of `MARKS` in it, at any depth. Any other is read from the file only
when it is asked for, and a pickle with no mark needs no outline.
"""

import array
import itertools
import pickletools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from ... import _core
from ..._torch.names import ORIGINAL, STOCK_WRAPPER
from . import streams
from .errors import FormatError, LimitError

MAX_BYTES = 1 << 30
_MAX_OUTLINE_BYTES = 400 << 20
_MAX_ITEMS = 2_000_000
_MAX_DEPTH = 10_000
TOO_LARGE = "its pickle is over the limit of 1 GiB"
_TOO_INTRICATE = "its pickle is over the limit of 400 MiB of containers, objects and strings"
_TOO_MANY = "its pickle is over the limit of 2 million values that concern compiled models"
_DAMAGED = "its pickle is truncated or damaged"

#: The prefix, also as a NumPy array holds it, and what the pickle of a compiled object names.
MARKS = (
    ORIGINAL.encode(),
    ORIGINAL.encode("utf-32-le"),
    b"compiled_pickle",
    STOCK_WRAPPER.rpartition(".")[2].encode(),
)

_KINDS = ("atom", "text", "global", "call", "stored", "dict", "list", "tuple", "set")
_CONSTANTS = {"NEWTRUE": True, "NEWFALSE": False}
_NODE, _ATOM, _TEXT, _RUN = range(4)
_PART, _KEY, _VALUE, _STATE = range(4)
_MARKED = 1 << 8
_FRAME_BYTES = 9


class Item:
    """A value in a pickle.

    Attributes:
        kind: "text", "atom", "global", "call", "stored" (a persistent id), or a container's.
        count: How many members of a sequence it stands for. Past the first few, a run of unmarked
            texts and atoms is one atom, without a value.
    """

    __slots__ = ("_members", "_reference", "_scan", "_value", "count", "is_marked", "kind")

    def __init__(self, scan: "Scan", reference: int) -> None:
        self._scan: Scan = weakref.proxy(scan)  # a cycle would keep a large outline in memory
        self._reference = reference
        self._value: tuple[Any, tuple[int, int]] | None = None
        self._members: tuple[list[Item], list[tuple[Item, Item]], Item | None] | None = None
        tag = reference & 3
        flags = scan.nodes[3 * (reference >> 2)] if tag == _NODE else int(tag == _TEXT)
        self.kind, self.is_marked = _KINDS[flags & ~_MARKED], flags >= _MARKED
        self.count = reference >> 2 if tag == _RUN else 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Item) and self._reference == other._reference

    def __hash__(self) -> int:
        return self._reference

    def _opcode(self) -> tuple[Any, tuple[int, int]]:
        if self._value is None:
            index, is_node = self._reference >> 2, self._reference & 3 == _NODE
            self._value = self._scan.opcode(self._scan.nodes[3 * index + 1] if is_node else index)
        return self._value

    def _read_members(self) -> tuple[list["Item"], list[tuple["Item", "Item"]], "Item | None"]:
        if self._members is None:
            roles: list[list[Item]] = [[], [], [], []]
            for role, reference in self._scan.edges_of(self._reference):
                roles[role].append(self._scan.item(reference))
            pairs = list(zip(roles[_KEY], roles[_VALUE], strict=True))
            self._members = roles[_PART][::-1], pairs[::-1], next(iter(roles[_STATE]), None)
        return self._members

    @property
    def value(self) -> Any:
        if self.kind == "global":
            if names := self._read_members()[0][:2]:
                return ".".join(str(name.value) for name in names if name.kind == "text")
            return str(self._opcode()[0]).replace(" ", ".")
        if self.kind not in ("text", "atom") or self._reference & 3 == _RUN:
            return None
        return (self.source or self)._opcode()[0]

    @property
    def span(self) -> tuple[int, int]:
        """Where the opcode for this use of a marked text lies, from the start of the pickle."""
        return self._opcode()[1]

    @property
    def source(self) -> "Item | None":
        """The first use of a marked text, if this use fetched it from the memo."""
        is_use = self.is_marked and self.kind == "text"
        return next(iter(self._read_members()[0]), None) if is_use else None

    @property
    def parts(self) -> list["Item"]:
        """A container's members, a call's callable and arguments, or the persistent id."""
        return [] if self.kind in ("text", "atom", "global") else self._read_members()[0]

    @property
    def pairs(self) -> list[tuple["Item", "Item"]]:
        """A mapping's items. Past the first few, those of atoms and unmarked texts are left out."""
        return [] if self.kind in ("text", "atom") else self._read_members()[1]

    @property
    def state(self) -> "Item | None":
        return None if self.kind in ("text", "atom") else self._read_members()[2]

    def last_values(self, count: int) -> Iterator["Item"]:
        """Yield a mapping's last values, without reading the rest of it."""
        edges = itertools.islice(self._scan.edges_of(self._reference), 2 * count)
        return (self._scan.temporary_item(reference) for role, reference in edges if role == _VALUE)

    def get(self, key: str) -> "Item | None":
        return next((v for k, v in self.pairs if k.kind == "text" and k.value == key), None)

    @property
    def callee(self) -> str | None:
        is_named = self.kind == "call" and self.parts and self.parts[0].kind == "global"
        return self.parts[0].value if is_named else None

    @property
    def arguments(self) -> list["Item"]:
        return self.parts[1].parts if self.kind == "call" and len(self.parts) > 1 else []


class Scan:
    """The pickle at `start`, which ends by `limit`. Its items can be used only while it is
    kept, and the file is open.

    Attributes:
        items: The marked items.
        root: What the pickle holds, if that is marked.
    """

    def __init__(self, file: BinaryIO, start: int, limit: int) -> None:
        try:
            size, self.has_storages = _core.skim_pickle(file, start, min(limit - start, MAX_BYTES))
        except (EOFError, ValueError) as error:
            if isinstance(error, EOFError) and limit - start > MAX_BYTES:
                raise LimitError(f"{TOO_LARGE}, or is damaged") from error
            raise FormatError(_DAMAGED) from error
        self._file, self.start, self.end = file, start, start + size
        self._known: dict[int, Item] = {}
        self._spare_items = _MAX_ITEMS
        self.nodes = self._edges = self._stored = self._frames = memoryview(b"")
        self.items: list[Item] = []
        self.root: Item | None = None
        offsets = (at - start for at in streams.find(file, MARKS, start, self.end))
        self._found = array.array("I", itertools.islice(offsets, _MAX_ITEMS + 1))
        if len(self._found) > _MAX_ITEMS:
            raise LimitError(_TOO_MANY)
        if self._found:
            self._outline()

    def _outline(self) -> None:
        try:
            root, *arrays = _core.outline_pickle(
                self._file, self.start, self.end - self.start, self._found, _MAX_OUTLINE_BYTES
            )
        except OverflowError as error:
            raise LimitError(_TOO_INTRICATE) from error
        except (EOFError, ValueError) as error:
            raise FormatError(_DAMAGED) from error
        views = (memoryview(words).cast("I") for words in arrays)
        self.nodes, self._edges, marked, self._stored, self._frames = views
        if len(marked) > _MAX_ITEMS:
            raise LimitError(_TOO_MANY)
        self.items = list(map(self.item, marked))
        self.root = self._known.get(root)

    def item(self, reference: int) -> Item:
        self._spare_items -= 1
        if self._spare_items < 0:
            raise LimitError(_TOO_MANY)
        if (item := self._known.get(reference)) is None:
            item = Item(self, reference)
            if item.is_marked or item.kind == "global":  # which are asked for again and again
                self._known[reference] = item
        return item

    def temporary_item(self, reference: int) -> Item:
        """Return an item that will not be kept, and so counts towards no limit."""
        return Item(self, reference)

    def edges_of(self, reference: int) -> Iterator[tuple[int, int]]:
        """Yield the role and the reference of each member, the last one first."""
        edge = self.nodes[3 * (reference >> 2) + 2] if reference & 3 == _NODE else 0
        while edge:
            link = self._edges[2 * edge + 1]
            yield link & 3, self._edges[2 * edge]
            edge = link >> 2

    def opcode(self, offset: int) -> tuple[Any, tuple[int, int]]:
        """Return the argument and the span of the opcode at an offset in the pickle."""
        self._file.seek(self.start + offset)
        try:
            opcode, argument, _ = next(pickletools.genops(self._file))
        except ValueError as error:
            raise FormatError(_DAMAGED) from error
        return _CONSTANTS.get(opcode.name, argument), (offset, self._file.tell() - self.start)

    def frames(self) -> list[tuple[int, int]]:
        return [(offset, offset + _FRAME_BYTES) for offset in self._frames]

    def persistent_ids(self) -> Iterator[Item]:
        """Yield every persistent id, marked or not. They are not kept, so there is no limit."""
        if self.has_storages and not self.nodes:
            self._outline()
        spare = self._spare_items
        for reference in self._stored:
            yield from self.temporary_item(reference).parts[:1]
            self._spare_items = spare


def _named_members(item: Item) -> Iterator[tuple[Item, Item | int | None]]:
    yield from ((value, key) for key, value in item.pairs)
    index = 0
    for part in item.parts:
        yield part, index if item.kind == "list" else None
        index += part.count
    if item.state:
        yield item.state, None


def paths(
    roots: list[Item], entered: Callable[[Item], bool], skipped: Callable[[str], bool]
) -> Iterator[tuple[Item, Callable[[], str]]]:
    """Yield each item under the roots once, with a function that spells the keys that lead to it.

    Args:
        entered: Whether to look into an item.
        skipped: Whether to leave a key out of the spelling.
    """
    seen = set(roots)
    pending: list[tuple[Item, Any, int]] = [(root, None, 0) for root in reversed(roots)]
    while pending:
        item, trail, depth = pending.pop()
        if depth > _MAX_DEPTH:
            raise LimitError("its pickle is over the limit of 10,000 levels of nesting")

        def spell(trail: Any = trail) -> str:
            names = []
            while trail is not None:
                key, trail = trail
                if not isinstance(key, Item):
                    names.append(str(key))
                elif key.kind in ("text", "atom"):
                    names.append(_spelled(key.value))
            return ".".join(name for name in reversed(names) if name and not skipped(name))

        yield item, spell
        if not entered(item):
            continue
        for child, key in reversed(list(_named_members(item))):
            if child.kind not in ("text", "atom") and child not in seen:
                seen.add(child)
                pending.append((child, trail if key is None else (key, trail), depth + 1))


def _spelled(key: object) -> str:
    """Python refuses to print an integer of thousands of digits."""
    return hex(key) if isinstance(key, int) and key.bit_length() > 64 else str(key)
