"""Hands the rows of one step of Datasets' loop to its writer, whether computed or stored."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from . import columns
from .callers import MapCaller
from .outputs import Piece


class Delivery:
    """The writer infers its features from the first values that it gets, so those are as the
    transform gives them. Later ones it only casts, and can have as Arrow's arrays."""

    def __init__(self, job: Mapping[str, Any], caller: MapCaller) -> None:
        self._caller = caller
        self._fields = (job.get("features") or job["shard"].features).arrow_schema
        self._first_types: dict[str, Any] | None = None

    def _note_first(self, pieces: list[Piece]) -> None:
        batch = pieces[0].output.batch
        special = {field.name for field in self._fields if not columns.is_flat(field.type)}
        fields = (f for f in (() if batch is None else batch.schema) if f.name not in special)
        self._first_types = {f.name: f.type for f in fields if columns.is_flat(f.type)}

    def _arrays(self, pieces: list[Piece]) -> dict[str, Any]:
        outputs = {each.output for each in pieces}
        if not self._first_types or any(each.batch is None for each in outputs):
            return {}
        if len(outputs) > 1 and len({each.form for each in outputs}) > 1:
            return {}
        table = pa.Table.from_batches([each.batch for each in pieces])
        names = (f.name for f in table.schema if self._first_types.get(f.name) == f.type)
        return {name: table[name] for name in names}

    def _values(self, name: str, pieces: list[Piece], row: Any) -> Any:
        if len(pieces) == 1:
            return pieces[0].output.column(name, *pieces[0][1:])
        found: list[Iterable[Any]] = []
        at = 0
        for output, start, stop in pieces:
            if name in output.names:
                found.append(output.column(name, start, stop))
            else:  # these rows' call left the column as it was
                found.append(row[name][at : at + stop - start])
            at += stop - start
        return list(itertools.chain.from_iterable(found))

    def __call__(self, pieces: list[Piece], row: Any) -> Any:
        """`row` is the lazy row or batch that Datasets has passed, and writes what it then holds.
        Return what the transform is to return."""
        outputs = list({each.output: None for each in pieces})
        if outputs[0].layout.is_table:
            tables = [pa.Table.from_batches([each.batch]) for each in pieces]
            return pa.concat_tables(tables, promote_options="permissive")
        names = dict.fromkeys(name for each in outputs for name in each.names)
        arrays = self._arrays(pieces)
        values = {name: self._values(name, pieces, row) for name in names if name not in arrays}
        if not self._caller.writes_batches:
            values = {name: each[0] for name, each in values.items()}
        elif self._first_types is None and any(each.stop > each.start for each in pieces):
            self._note_first(pieces)
        deleted, kept = outputs[0].layout[1:3]
        gone = row.data if deleted is None else self._caller.removed.union(deleted)
        for name in [each for each in row.data if each in gone and each not in kept]:
            del row[name]
        row.update((name, arrays[name] if name in arrays else values[name]) for name in names)
        return {name: value for name, value in values.items() if name in outputs[0].returned}
