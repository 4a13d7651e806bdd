"""Recognises a count of calls, which is how people test for a hit. A hit leaves it as it is."""

import os
from collections.abc import Collection, Iterable
from types import FunctionType
from typing import Any

from ..._fingerprint.bytecode import nested_codes
from ..._fingerprint.origins import is_users_function
from . import slots
from .slots import ABSENT, CONTENTS, Slot
from .snapshots import Change

_MAX_LINE, _BLOCK = 2**16, 2**20


def growth(change: Change) -> int | None:
    old: Any = 0 if change.old is ABSENT else change.old
    new = change.new
    if type(old) is int and type(new) is int:
        return new - old
    if change.slot == CONTENTS and type(new) is list and len(new) > len(old):
        is_repeated = all(each is new[-1] for each in new[len(old) :])
        return len(new) - len(old) if is_repeated and new[: len(old)] == old else None
    return None


def among(
    changes: list[Change], places: list[tuple[Any, Slot]], numbers: Collection[int]
) -> list[Change]:
    """Return those changes in `places` that added one of `numbers`: the calls, or the rows."""
    counted = {(id(holder), slot) for holder, slot in places}
    counted |= {(id(slots.get(*place)), CONTENTS) for place in places}
    return [c for c in changes if (id(c.holder), c.slot) in counted and growth(c) in numbers]


class Marks:
    """A file that gained a line only once may have gained data, such as the one row that failed.
    That line counts calls only if the run had one call, or if the user's code spells it out."""

    def __init__(self, objects: Iterable[Any], calls: int) -> None:
        self._objects, self._calls = objects, calls

    def __contains__(self, line: bytes) -> bool:
        functions = (x for x in self._objects if type(x) is FunctionType and is_users_function(x))
        codes = (code for each in functions for code in nested_codes(each.__code__))
        texts = (x for code in codes for x in code.co_consts if type(x) in (str, bytes))
        spellings = line.strip(), os.fsdecode(line.strip())
        return self._calls <= 1 or any(
            each.strip() == spellings[type(each) is str] for each in texts
        )


def is_in_file(path: str | bytes | os.PathLike[str], start: int, marks: Marks) -> bool:
    """Whether all that a file has gained since `start` is one line or character, repeated."""
    with open(path, "rb") as file:
        file.seek(start)
        line = file.readline(_MAX_LINE)
        unit = line if line.endswith(b"\n") else line[:1]
        file.seek(start)
        while block := file.read(len(unit) * (_BLOCK // max(len(unit), 1))):
            if block != unit * (len(block) // len(unit)):
                return False
        return not unit or file.tell() - start > len(unit) or unit in marks
