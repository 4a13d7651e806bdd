"""Remembers the calls that drew random numbers, by the very tensors that they were given.

joblib alone keys a tensor on its address, so within one process it hits for the same tensor. A
program may rely on getting the same sample again.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from . import random_state

_MAX_CALLS = 4096


class _Call(NamedTuple):
    objects: "list[weakref.ref[Any]]"
    seeds: list[str | None]  # as it left them
    result_key: str


#: By key, the last such call.
_calls: dict[str, _Call] = {}


def _seeds() -> list[str | None]:
    """A seed that can no longer be told is taken to be the same."""
    return [position.seed or None for position in random_state.positions().values()]


def note(key: str, objects: list[Any], result_key: str) -> None:
    if len(_calls) >= _MAX_CALLS:
        del _calls[next(iter(_calls))]
    _calls[key] = _Call(list(map(weakref.ref, objects)), _seeds(), result_key)


def result_of(key: str, objects: Callable[[], list[Any]]) -> str | None:
    """Return the key of the earlier call's result, unless there is a new seed."""
    if (call := _calls.get(key)) is None:
        return None
    is_same = [id(each()) for each in call.objects] == list(map(id, objects()))
    is_seeded = any(new and new != old for new, old in zip(_seeds(), call.seeds, strict=True))
    return call.result_key if is_same and not is_seeded else None
