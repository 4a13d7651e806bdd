"""A quick way to see that a transform is unchanged, whose cost does not grow with a vocabulary."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any

from ... import _core
from ..._fingerprint import plans
from ..state.readings import Digests, Reading

_MIN_TABLE = 1000
_ATOMS = {str, bytes, int, float, bool, type(None)}


def _are_constants(items: Iterable[Any]) -> bool:
    """Whether all are atoms, or all are tuples of atoms. It iterates twice."""
    kinds = set(map(type, items))
    if kinds == {tuple}:
        kinds = set(map(type, itertools.chain.from_iterable(items)))
    return kinds <= _ATOMS


def _is_table(holder: Any) -> bool:
    if type(holder) not in (list, dict) or len(holder) < _MIN_TABLE:
        return False
    return _are_constants(holder) and (type(holder) is list or _are_constants(holder.values()))


def _plan_for(cls: type) -> plans.Plan:
    plan = plans.plan_for(cls)
    return plan._replace(function=plan.outline or plan.function)


class Outline:
    """The values of `readings` as they are now. `weights` stands for the digests of weights.

    A large list or dict of constants is compared by the addresses of its items, and is not hashed.
    A class whose rule has an `outline` is read by that.
    """

    def __init__(self, readings: list[Reading], weights: Digests) -> None:
        tables = [each for reading in readings for each in reading.holders if _is_table(each)]
        self._tables, self._weights = [(each, each.copy()) for each in tables], weights
        view = {"skipped": frozenset(map(id, tables)), "plan_for": functools.cache(_plan_for)}
        self._readings = [each.again(weights.copy(), **view) for each in readings]

    def holds(self) -> bool:
        """False may also mean that something was replaced by its equal."""
        return all(itertools.starmap(_core.has_same_items, self._tables)) and all(
            each.again(self._weights.copy()).digest == each.digest for each in self._readings
        )
