"""The memory that forked workers already have, since the parent held it when they were forked."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from . import buffers, spans
from .spans import Regions

#: Holds an entry in the parent only while it forks, and so in those workers for good.
_forked: dict[int, "Inheritance"] = {}
_numbers = itertools.count(1)


class Inheritance:
    """Keeps that memory alive in both processes, so that an address means the same in each."""

    def __init__(self, held: list[Any]) -> None:
        self.number, self.is_claimed = next(_numbers), False
        # A read-only array may lie in an object that must not change, such as `bytes`.
        self._held = [each for each in held if not buffers.is_array(each) or each.flags.writeable]
        self._spans = list(map(buffers.span_of, self._held))
        self.storages = {buffers.identity_of(s): s for s in held if not buffers.is_array(s)}

    @contextlib.contextmanager
    def forking(self) -> Iterator[None]:
        _forked[self.number] = self
        try:
            yield
        finally:
            del _forked[self.number]

    @functools.cached_property
    def regions(self) -> Regions:
        copied = spans.copied_on_fork()
        return Regions(filter(copied.around, self._spans))


def claim(number: int) -> Inheritance | None:
    """In a worker, return its inheritance once only, since a job may write to that memory."""
    found = _forked.get(number)
    if found is None or found.is_claimed:
        return None
    found.is_claimed = True
    return found
