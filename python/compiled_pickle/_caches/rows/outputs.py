"""What one call returned, in a form that does not depend on the columns which it left alone."""

import dataclasses
import functools
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import pyarrow as pa

from . import columns
from .reads import Reads


class Layout(NamedTuple):
    reads: Reads
    #: The input's columns that it deleted. None if its result replaces them all.
    deleted: tuple[str, ...] | None = ()
    #: Those that it returned as they were, so that `remove_columns` leaves them.
    kept: tuple[str, ...] = ()
    #: The columns for which `remove_columns` decided what is stored, and whether it named each.
    removals: tuple[tuple[str, bool], ...] = ()
    is_table: bool = False
    #: It was a run's first call, and changed the state. So it can only be compared with another.
    is_first: bool = False

    def suits(self, removed: Collection[str]) -> bool:
        return all((name in removed) == was_removed for name, was_removed in self.removals)

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Layout":
        (names, lists), deleted, kept, removals, *flags = fields
        deleted = None if deleted is None else tuple(deleted)
        pairs = tuple((name, was_removed) for name, was_removed in removals)
        return cls(Reads(tuple(names), lists), deleted, tuple(kept), pairs, *flags)


@dataclasses.dataclass(eq=False)
class Output:
    """The rows of one or more calls. It has `values`, `batch` or both."""

    layout: Layout
    #: By column, as the transform gave them.
    values: dict[str, Any] | None = None
    batch: Any = None
    #: For each column of `batch`, what `columns.values_of` needs to know.
    kinds: tuple[str, ...] = ()
    #: The names that Datasets would check the values of.
    returned: Collection[str] = ()

    @functools.cached_property
    def form(self) -> Hashable:
        """Outputs that have the same one can be joined as they are."""
        return self.layout, self.kinds, self.batch.schema.serialize().to_pybytes()

    @property
    def names(self) -> list[str]:
        return list(self.batch.schema.names if self.values is None else self.values)

    def __len__(self) -> int:
        if self.values is None:
            return int(self.batch.num_rows)
        return len(next(iter(self.values.values()), ()))

    def convert(self, converter: columns.Converter) -> None:
        """Raises UnstorableError."""
        if self.batch is None and self.values is not None:
            found = [converter.array_of(*each) for each in self.values.items()]
            if len({len(array) for array, _ in found}) > 1:
                raise columns.UnstorableError("its columns differ in length")
            self.batch = pa.RecordBatch.from_arrays([each[0] for each in found], self.names)
            self.kinds = tuple(kind for _, kind in found)

    def column(self, name: str, start: int, stop: int) -> Any:
        """Return values as the transform would have given them."""
        if self.values is None:
            kind = self.kinds[self.batch.schema.get_field_index(name)]
            return columns.values_of(self.batch.column(name)[start:stop], kind)
        values = self.values[name]
        return values if (start, stop) == (0, len(values)) else list(values[start:stop])


#: The output of a call on one row that has returned None.
NO_ROW = Output(Layout(Reads((), False)), {"": [None]})


class Piece(NamedTuple):
    """Consecutive rows of an output."""

    output: Output
    start: int
    stop: int

    @property
    def batch(self) -> Any:
        batch = self.output.batch
        return batch.slice(self.start, self.stop - self.start) if batch.num_columns else batch

    def _columns(self) -> dict[str, Any]:
        batch = self.batch
        return dict(zip(batch.schema.names, batch.columns, strict=True))

    def is_close_to(self, other: "Piece", given: Any, *, is_loose: bool) -> bool:
        """`given` is the table of their input. A column that a call has left as it was is not in
        its output, but is in that of a call on other rows too, if it has changed one of those."""
        first, second = self._columns(), other._columns()
        deleted = self.output.layout.deleted
        if deleted != other.output.layout.deleted:
            return False
        for name in first.keys() ^ second.keys():
            if deleted is None or name not in given.column_names:
                return False
            (second if name in first else first)[name] = given[name].combine_chunks()
        return all(columns.are_close(first[x], second[x], is_loose=is_loose) for x in first)
