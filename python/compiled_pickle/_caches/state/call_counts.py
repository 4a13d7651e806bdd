"""Recognises a count of calls, which is how people test for a hit. A hit leaves it as it is."""

from collections.abc import Collection
from typing import Any

from . import slots
from .slots import ABSENT, CONTENTS, Slot
from .snapshots import Change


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
