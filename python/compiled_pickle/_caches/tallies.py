"""Keys a counter or a log that the code only ever adds to as it was before the first run.

Such a variable changes with every call and can change no result. joblib's own key does not see it,
and nor does Datasets' in an imported module.
"""

import collections
import copy
from types import CellType, FunctionType
from typing import Any

from .._fingerprint.origins import is_users_function
from .slots import cells_of
from .stores import tallies_and_reads

_KINDS = (int, float, list, dict, collections.Counter, collections.defaultdict, collections.deque)
_MAX_LENGTH, _MAX_HOLDERS = 1000, 4096

#: By the address of a module's globals or of a cell: each slot's variable and its first value.
first_values: dict[int, dict[str, tuple[str, Any]]] = {}
#: Those cells are kept, so that no other variable can come to have the address of one.
_cells: dict[int, CellType] = {}


def never_read(reached: list[Any]) -> set[str]:
    """The variables that the user's functions add to, and that none of them reads."""
    tallies: set[str] = set()
    reads: set[str] = set()
    for function in (each for each in reached if type(each) is FunctionType):
        if is_users_function(function):
            added, read = tallies_and_reads(function.__code__)
            tallies |= added
            reads |= read
    return tallies - reads if reads.isdisjoint({"globals", "eval", "exec", "vars"}) else set()


def _note(holder: Any, slot: str, name: str, value: Any) -> None:
    is_small = type(value) in _KINDS and (type(value) in (int, float) or len(value) <= _MAX_LENGTH)
    if is_small and len(first_values) < _MAX_HOLDERS:
        first_values.setdefault(id(holder), {}).setdefault(slot, (name, copy.copy(value)))
        if type(holder) is CellType:
            _cells[id(holder)] = holder


def note(reached: list[Any]) -> None:
    """Call this as a run begins."""
    names = never_read(reached)
    for function in (each for each in reached if names and type(each) is FunctionType):
        cells = dict(cells_of(function))
        for name in names & tallies_and_reads(function.__code__)[0]:
            if name not in cells:
                _note(function.__globals__, name, name, function.__globals__.get(name))
            elif not repr(cells[name]).endswith("empty>"):
                _note(cells[name], "cell_contents", name, cells[name].cell_contents)
