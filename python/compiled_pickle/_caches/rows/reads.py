"""Finds which columns a call reads: by watching a lazy row, or else from bytecode."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from datasets.formatting.formatting import LazyBatch, LazyDict, LazyRow

from ..state.accesses import accesses_in
from ..state.uses import callee_of, is_reflective


class Reads(NamedTuple):
    #: Also those that it looked for and did not find.
    columns: tuple[str, ...]
    #: Whether it can tell which other columns there are.
    lists: bool


class _Watched(LazyDict):
    """Its copies share `asked`, in which None stands for the list of columns."""

    def __init__(self, table: Any, formatter: Any) -> None:
        self.asked: set[Any] = set()
        super().__init__(table, formatter)

    @property
    def pa_table(self) -> Any:
        self.asked.update([None, *self._table.column_names])
        return self._table

    @pa_table.setter
    def pa_table(self, table: Any) -> None:
        self._table = table

    def format(self, key: str) -> Any:
        self.asked.add(key)
        column = self.formatter.format_column(self._table.select([key]))
        return column[0] if isinstance(self, LazyRow) else column

    def __getitem__(self, key: str) -> Any:
        self.asked.update([key] * (key not in self.data))
        return super().__getitem__(key)

    def __delitem__(self, key: str) -> None:
        self.asked.add(key)
        super().__delitem__(key)

    def __contains__(self, key: object) -> bool:
        self.asked.add(key)
        return key in self.data

    def __iter__(self) -> Iterator[str]:
        self.asked.add(None)
        return iter(self.data)

    def __len__(self) -> int:
        self.asked.add(None)
        return len(self.data)

    def _format_all(self) -> None:
        self.asked.add(None)
        super()._format_all()

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"data": self.data, "keys_to_format": self.keys_to_format}
        return type(self).__bases__[1], (self.pa_table, self.formatter), state

    def reads(self) -> Reads:
        names = sorted(name for name in self.asked if isinstance(name, str))
        return Reads(tuple(names), None in self.asked)


class WatchedRow(_Watched, LazyRow):
    pass


class WatchedBatch(_Watched, LazyBatch):
    pass


def constant_reads(function: Any) -> Reads | None:
    """None unless the code can only read constant keys of its first argument."""
    function, position = callee_of(function) or (None, 0)
    if function is None or position >= function.__code__.co_argcount or is_reflective(function):
        return None
    code = function.__code__
    name, found = code.co_varnames[position], set()
    for access in accesses_in(code):
        if access.name == name and access.scope in ("local", "free"):
            kind, key = access.steps[0] if access.steps else ("", None)
            if kind not in ("[", "get") or type(key) is not str:
                return None
            found.add(key)
    return Reads(tuple(sorted(found)), False)
