"""Keeps track of what runs load on first use.

A hit leaves such a place empty, and yet the calls after it must have the keys that they have where
the run was made. So a key counts each of these places by a digest: that of its value, or the one
that the skipped run recorded. A value that was fitted on rows thus changes later keys by itself.
"""

import dataclasses
from typing import TYPE_CHECKING, Any

from . import slots
from .slots import CACHED_FUNCTION, CONTENTS, Slot

if TYPE_CHECKING:
    from .effects import Restoration

_MAX_HOLDERS = 4096


@dataclasses.dataclass(eq=False)
class Load:
    """One place that a run has filled. It refers to no holder, so it keeps no model alive."""

    slot: Slot
    holder_type: int  # the id of the holder's class, in case the holder's own id is reused
    #: The digest of the value as the last run left it, whether that run was made or skipped.
    digest: str = ""
    #: If a part of the value cannot be read, the key of the run that loaded it.
    origin: str = ""
    #: After a hit, the digest of what is really there.
    actual: str | None = None
    #: The hits whose runs would have filled it or changed its value. Oldest first.
    skipped: tuple["Restoration", ...] = ()


#: The loads, by the id of their holder.
known: dict[int, dict[Slot, Load]] = {}


def of(holder: object) -> dict[Slot, Load]:
    found = known.get(id(holder), {})
    return {slot: load for slot, load in found.items() if load.holder_type == id(type(holder))}


def put(holder: object, slot: Slot, load: Load | None) -> None:
    """Set or remove a load. Slots are kept sorted, so keys do not depend on the order of runs."""
    found = {each: other for each, other in of(holder).items() if each != slot}
    if load is not None:
        found[slot] = load
    known.pop(id(holder), None)
    if len(known) >= _MAX_HOLDERS:
        settled = (key for key, table in known.items() if not any(x.actual for x in table.values()))
        known.pop(next(settled, 0), None)
    if found:
        known[id(holder)] = dict(sorted(found.items(), key=lambda item: repr(item[0])))


def new(holder: object, slot: Slot) -> Load:
    load = Load(slot, id(type(holder)))
    put(holder, slot, load)
    return load


def is_unfilled(slot: Slot, value: Any) -> bool:
    """Whether a place is empty. A list that holds only None is empty too."""
    if slot == CONTENTS:
        return type(value) is list and all(each is None for each in value)
    return slots.is_empty(value)


def refills_itself(holder: object) -> bool:
    """Whether the holder is a `functools` cache, which recomputes what it lacks."""
    return type(holder) is CACHED_FUNCTION
