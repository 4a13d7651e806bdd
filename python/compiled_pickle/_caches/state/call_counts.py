"""Recognises a count of calls, which is how people test for a hit. A hit leaves it as it is."""

from collections.abc import Collection
from typing import Any

from . import slots
from .slots import ABSENT, CONTENTS, Slot
from .snapshots import Change


def growth(change: Change) -> int | None:
    """Return what was added to a number, to the numbers of a list, or to the length of a list that
    gained one constant. None for any other change."""
    old: Any = 0 if change.old is ABSENT else change.old
    new = change.new
    if type(old) is int and type(new) is int:
        return new - old
    if change.slot != CONTENTS or type(new) is not list or len(new) < len(old):
        return None
    if len(new) == len(old):
        pairs = [(a, b) for a, b in zip(old, new, strict=True) if a is not b]
        added = {b - a if type(a) is type(b) is int else None for a, b in pairs}
        return added.pop() if len(added) == 1 else None
    is_repeated = all(each is new[-1] for each in new[len(old) :])
    return len(new) - len(old) if is_repeated and new[: len(old)] == old else None


def among(
    changes: list[Change], places: list[tuple[Any, Slot]], numbers: Collection[int]
) -> list[Change]:
    """Return those changes in `places` that added one of `numbers`: the calls, or the rows."""
    counted = {(id(holder), slot) for holder, slot in places}
    counted |= {(id(slots.get(*place)), CONTENTS) for place in places}
    return [c for c in changes if (id(c.holder), c.slot) in counted and growth(c) in numbers]
