"""Finds which columns a call reads: by watching a lazy row, or else from bytecode."""

import contextlib
from collections.abc import Iterator, Set
from typing import Any, NamedTuple

from datasets import ClassLabel, Value
from datasets.formatting.formatting import LazyBatch, LazyDict, LazyRow

from ..state.accesses import accesses_in
from ..state.uses import callee_of, is_reflective

_MAX_CONVERTED_BYTES = 16 * 2**20


class Reads(NamedTuple):
    """The columns that a call has read, or looked for and not found."""

    columns: tuple[str, ...]
    #: Whether it can tell which other columns there are.
    lists: bool

    @classmethod
    def of(cls, asked: Set[Any]) -> "Reads":
        """Take the `asked` of a watched row or batch."""
        return cls(tuple(sorted(name for name in asked if isinstance(name, str))), None in asked)


class Rows:
    """Some consecutive rows of a shard, whose values are decoded one by one."""

    def __init__(self, table: Any, start: int, formatter: Any) -> None:
        self.table, self.start, self.formatter = table, start, formatter
        self.stop = start + table.num_rows
        self.blank = dict.fromkeys(table.column_names)
        self._scalars: dict[str, list[Any] | None] = {}

    def scalars(self, name: str) -> list[Any] | None:
        """Return a small column of immutable values, converted at once, which is far quicker."""
        if name not in self._scalars:
            is_scalar = type(self.formatter.features[name]) in (Value, ClassLabel)
            self._scalars[name] = None
            if is_scalar and self.table[name].nbytes <= _MAX_CONVERTED_BYTES:
                with contextlib.suppress(OverflowError, ValueError):  # no call may read that row
                    self._scalars[name] = self.table[name].to_pylist()
        return self._scalars[name]

    def row(self, position: int) -> Any:
        return self.table.slice(position - self.start, 1)

    def value(self, name: str, position: int) -> Any:
        if (column := self.scalars(name)) is not None:
            return column[position - self.start]
        return self.formatter.format_column(self.row(position).select([name]))[0]


class _Watched(LazyDict):
    """Notes each name that is looked up in `asked`, where None stands for the list of columns.
    Its copies share that set."""

    asked: set[Any]
    _table: Any

    @property
    def pa_table(self) -> Any:
        self.asked.update([None, *self._table.column_names])
        return self._table

    def __getitem__(self, key: str) -> Any:
        if key in self.keys_to_format:
            self.data[key] = self.format(key)
            self.keys_to_format.remove(key)
        elif key not in self.data:
            self.asked.add(key)
        return self.data[key]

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


class WatchedRow(_Watched, LazyRow):
    def __init__(self, rows: Rows, position: int) -> None:
        self._rows, self._position, self.formatter = rows, position, rows.formatter
        self.data, self.keys_to_format, self.asked = rows.blank.copy(), set(rows.blank), set()
        #: The values that it has handed out and that cannot be changed in place.
        self.given: dict[str, Any] = {}

    @property
    def _table(self) -> Any:
        return self._rows.row(self._position)

    def format(self, key: str) -> Any:
        self.asked.add(key)
        if (column := self._rows.scalars(key)) is None:
            return self._rows.value(key, self._position)
        value = self.given[key] = column[self._position - self._rows.start]
        return value

    def is_as_given(self) -> bool:
        """Return True only if nothing in it can have been assigned, deleted or changed."""
        data, given = self.data, self.given
        if not len(data) == len(self._rows.blank) == len(self.keys_to_format) + len(given):
            return False
        for name, value in given.items():
            if name in self.keys_to_format or data.get(name, self) is not value:
                return False
        return True


class WatchedBatch(_Watched, LazyBatch):
    def __init__(self, table: Any, formatter: Any) -> None:
        self._table, self.formatter = table, formatter
        self.data = dict.fromkeys(table.column_names)
        self.keys_to_format, self.asked = set(self.data), set()

    def format(self, key: str) -> Any:
        self.asked.add(key)
        return self.formatter.format_column(self._table.select([key]))


def constant_reads(function: Any) -> Reads | None:
    """Return the keys that a function reads of its first argument, if all are constants."""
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
