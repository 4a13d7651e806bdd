"""Hands rows to Datasets' writer, whether they were computed or stored."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import datasets
import pyarrow as pa
from datasets.arrow_writer import ArrowWriter

from . import columns
from .callers import MapCaller
from .outputs import NO_ROW, Output, Piece

#: Whether Datasets leaves out a row for which the transform returns None. It used to raise.
_DROPS_NONE = tuple(map(int, datasets.__version__.split(".")[:2])) >= (3, 3)


def replace_columns(batch: Any, written: dict[str, Any]) -> None:
    """Datasets writes what its lazy batch holds, and there accepts Arrow's arrays too."""
    batch.data = written
    batch.keys_to_format = set()


def _nothing(batch: Any) -> dict[str, Any]:
    """Return this from a step for which Datasets is to write no rows."""
    replace_columns(batch, {"": []})
    return {}


class BatchDelivery:
    """Delivers one batch for each step of Datasets' loop.

    The writer infers its features from the first batch, so that has values as the transform gives
    them. Later batches it only casts, so they can be Arrow's arrays, which is much quicker.
    """

    def __init__(
        self, job: Mapping[str, Any], caller: MapCaller, converter: columns.Converter
    ) -> None:
        self._caller, self._converter = caller, converter
        self._features = job.get("features") or job["shard"].features
        #: The columns that may be arrays, and their types in the first batch.
        self._first_types: dict[str, Any] | None = None
        #: The output and the input of the steps that have delivered nothing yet.
        self._pieces: list[Piece] = []
        self._tables: list[Any] = []

    def _note_first(self, outputs: list[Output]) -> None:
        self._first_types = {}
        if any(each.batch is None for each in outputs):
            return
        special = {f.name for f in self._features.arrow_schema if not columns.is_flat(f.type)}
        for field in outputs[0].batch.schema:
            is_common = all(field in list(each.batch.schema) for each in outputs)
            if is_common and field.name not in special and columns.is_flat(field.type):
                self._first_types[field.name] = field.type

    def _arrays(self, pieces: list[Piece], outputs: list[Output]) -> dict[str, Any]:
        if not self._first_types or any(each.batch is None for each in outputs):
            return {}
        if len(outputs) > 1 and len({each.form for each in outputs}) > 1:
            return {}
        table = pa.Table.from_batches([each.batch for each in pieces])
        if len(pieces) > 2:  # the writer would cast each chunk on its own
            table = table.combine_chunks()
        names = (f.name for f in table.schema if self._first_types.get(f.name) == f.type)
        return {name: table[name] for name in names}

    def _as_stored(self, pieces: list[Piece]) -> list[Piece]:
        """Give new rows the form that stored ones come back in, such as lists for tuples. The
        writer goes by a column's first value, and would take the others for another type."""
        stored = {}
        for output in {each.output for each in pieces if each.output.values is not None}:
            with contextlib.suppress(columns.UnstorableError):
                output.convert(self._converter)
                stored[output] = dataclasses.replace(output, values=None)
        return [Piece(stored.get(output, output), start, stop) for output, start, stop in pieces]

    def _values(self, name: str, pieces: list[Piece], inputs: Any) -> Any:
        if len(pieces) == 1:
            return pieces[0].output.column(name, *pieces[0][1:])
        found: list[Iterable[Any]] = []
        at = 0
        for output, start, stop in pieces:
            if name in output.names:
                found.append(output.column(name, start, stop))
            else:  # these rows' call left the column as it was
                left = inputs[name][at : at + stop - start]
                found.append(left.to_pylist() if isinstance(inputs, pa.Table) else left)
            at += stop - start
        return list(itertools.chain.from_iterable(found))

    def _deliver(self, batch: Any) -> Any:
        pieces, table = self._pieces, pa.concat_tables(self._tables)
        is_whole = self._caller.is_batched and len(self._tables) == 1
        self._pieces, self._tables = [], []
        if len({each.output.values is None for each in pieces}) > 1:
            pieces = self._as_stored(pieces)
        outputs = list({each.output: None for each in pieces})
        first = outputs[0]
        if first.layout.is_table:
            tables = [pa.Table.from_batches([each.batch]) for each in pieces]
            return pa.concat_tables(tables, promote_options="permissive")
        deleted, kept = first.layout.deleted, first.layout.kept
        gone = table.column_names if deleted is None else self._caller.removed.union(deleted)
        written = {c: table[c] for c in table.column_names if c not in gone or c in kept}
        names = dict.fromkeys(name for each in outputs for name in each.names)
        if not self._caller.is_batched:  # the writer takes a batch's columns from its first row
            names = {name: None for name in names if name in written or name in first.names}
        arrays, inputs = self._arrays(pieces, outputs), batch if is_whole else table
        for name in names:
            written[name] = arrays[name] if name in arrays else self._values(name, pieces, inputs)
        if self._first_types is None and any(each.stop > each.start for each in pieces):
            self._note_first(outputs)
        replace_columns(batch, written)
        checked = (name for name in names if name in first.returned and name not in arrays)
        return {name: written[name] for name in checked}

    def __call__(self, pieces: list[Piece], batch: Any, *, is_last: bool) -> Any:
        """Return what the transform is to return, given the lazy batch that Datasets has passed."""
        self._pieces += pieces
        self._tables.append(batch.pa_table)
        return self._deliver(batch) if is_last or not self._may_wait(pieces) else _nothing(batch)

    def _may_wait(self, pieces: list[Piece]) -> bool:
        return False


class RowwiseDelivery(BatchDelivery):
    """Joins small batches of stored rows, as writing a batch costs far more than finding it."""

    _MOST_ROWS, _MOST_BYTES = 64, 2**20
    _share = 0.0  # of those, that the waiting rows take

    def _may_wait(self, pieces: list[Piece]) -> bool:
        table = self._tables[-1]
        if self._first_types is None or table.num_rows >= self._MOST_ROWS:
            return False
        if any(each.output.values is not None for each in pieces):
            return False
        size = table.nbytes + sum(each.batch.nbytes for each in pieces)
        earlier = self._share if len(self._tables) > 1 else 0
        self._share = earlier + max(table.num_rows / self._MOST_ROWS, size / self._MOST_BYTES)
        return self._share < 1


class RowDelivery(BatchDelivery):
    """Delivers the rows of a `map` without `batched=True`.

    Datasets' loop is batched all the same, as a step of it costs more than a small call. Its steps
    are short, to keep the progress bar moving. They deliver nothing until there are as many rows
    as the writer would have gathered by itself, so that it infers the same features.
    """

    def __init__(
        self, job: Mapping[str, Any], caller: MapCaller, converter: columns.Converter
    ) -> None:
        super().__init__(job, caller, converter)
        size, stream = job.get("writer_batch_size"), pa.BufferOutputStream()
        writer = ArrowWriter(features=self._features, stream=stream, writer_batch_size=size)
        self._size: int = max(writer.writer_batch_size, 1)
        self._rows = 0
        self._has_rows = False

    def step_size(self, most: float) -> int:
        """Return the largest number of rows, up to `most`, that divides the writer's batches."""
        return next(
            n for n in range(int(max(1, min(most, self._size))), 0, -1) if not self._size % n
        )

    def __call__(self, pieces: list[Piece], batch: Any, *, is_last: bool) -> Any:
        table, ends_in_none = batch.pa_table, pieces[-1].output is NO_ROW
        if not self._rows:
            self._has_rows = pieces[0].output is not NO_ROW
        self._rows += table.num_rows
        if any(each.output is NO_ROW for each in pieces):
            if self._has_rows and not _DROPS_NONE:
                raise TypeError("the transform returned None for a row, but not for all")
            table = table.filter([p.output is not NO_ROW for p in pieces for _ in range(*p[1:])])
            pieces = [each for each in pieces if each.output is not NO_ROW]
        if pieces and not self._has_rows:
            raise ValueError("the transform returned None for the first row, but not for all")
        if not self._has_rows or (is_last and ends_in_none):
            return None  # Datasets then leaves the data set as it is
        self._pieces += pieces
        self._tables.append(table)
        if not self._pieces or not (is_last or self._rows % self._size == 0):
            return _nothing(batch)
        return self._deliver(batch)
