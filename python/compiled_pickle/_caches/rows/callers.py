"""Calls a transform on some rows of a shard, with the arguments that Datasets would give it."""

import functools
import sys
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from datasets.features.features import cast_to_python_objects, require_decoding
from datasets.formatting import format_table, get_formatter
from datasets.formatting.formatting import LazyDict

from .outputs import NO_ROW, Layout, Output
from .reads import Reads, Rows, WatchedBatch, WatchedRow, constant_reads

#: The column in which a filter's verdicts are stored.
KEEP = "keep"


class NoRowsError(Exception):
    """The transform has returned no rows. Datasets is given its result, to accept or refuse."""

    def __init__(self, result: Any) -> None:
        self.result = result


def _as_table(result: Any) -> Any:
    if isinstance(result, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        return pa.Table.from_pandas(result)
    is_polars = isinstance(result, getattr(sys.modules.get("polars"), "DataFrame", ()))
    return result.to_arrow() if is_polars else result


def _is_equal(first: Any, second: Any) -> bool:
    try:
        return type(first) is type(second) and (first == second) is True
    except (ValueError, RuntimeError, TypeError):  # an array is among them
        return False


def _table_output(table: Any, reads: Reads) -> Output:
    arrays = [pa.concat_arrays(each.chunks or [each.combine_chunks()]) for each in table]
    batch = pa.RecordBatch.from_arrays(arrays, schema=table.schema)
    return Output(Layout(reads, None, is_table=True), None, batch, ("",) * len(arrays))


@functools.lru_cache(maxsize=256)
def _layout(asked: frozenset[Any], *fields: Any) -> Layout:
    return Layout(Reads.of(asked), *fields)


@functools.lru_cache(maxsize=256)
def _layout_of_additions(asked: frozenset[Any], removed: frozenset[str], *read: str) -> Layout:
    return _layout(
        asked, (), (), tuple((name, True) for name in sorted(removed.intersection(read)))
    )


class MapCaller:
    """Calls the transform of a `map`. `job` holds the arguments of `Dataset._map_single`."""

    def __init__(self, job: Mapping[str, Any]) -> None:
        shard = job["shard"]
        self.function, self.keywords = job["function"], job.get("fn_kwargs") or {}
        self.is_batched = bool(job.get("batched"))
        self.has_indices, self.has_rank = job.get("with_indices"), job.get("with_rank")
        self.removed = frozenset(job.get("remove_columns") or ())
        self._rank, self._offset = job.get("rank"), job.get("offset", 0)
        self._features, self._columns = shard.features, job.get("input_columns") or ()
        self._decoded = {name for name, each in shard.features.items() if require_decoding(each)}
        self._format = shard.format["type"]
        self._keeps_types = job.get("try_original_type", True) or not self.is_batched
        self._is_lazy = not self._columns and self._format is None
        options = shard.format["format_kwargs"]
        self.formatter = get_formatter(self._format, features=shard.features, **options)
        self._reads = self._known_reads()
        self._layout = Layout(self._reads)

    def _known_reads(self) -> Reads:
        """Return what any call may read of inputs that are not watched."""
        whole = Reads(tuple(sorted(self._features)), True)
        if self._columns:
            return Reads(tuple(sorted(self._columns)), False)
        return whole if self._format == "custom" else constant_reads(self.function) or whole

    def _batch(self, table: Any) -> Any:
        if self._is_lazy:
            return WatchedBatch(table, self.formatter)
        return format_table(table, range(table.num_rows), self.formatter, self._columns or None)

    def _arguments(self, inputs: Any) -> list[Any]:
        return [inputs[name] for name in self._columns] if self._columns else [inputs]

    def _call(self, inputs: Any, indices: Any) -> Any:
        arguments = self._arguments(inputs)
        if self.has_indices:
            arguments.append(indices)
        if self.has_rank:
            arguments.append(self._rank)
        return self.function(*arguments, **self.keywords)

    def _changes(self, inputs: Any, result: Any) -> tuple[Layout, dict[str, Any]]:
        """Return what Datasets would write, less the columns that are as they were.

        It writes the columns that were read or assigned, and over them those that were returned.
        """
        if not self._is_lazy:
            is_merged = isinstance(inputs, Mapping)
            return self._layout if is_merged else Layout(self._reads, None), {**result}
        asked, returns_lazy = frozenset(inputs.asked), isinstance(result, LazyDict)
        returned = {} if returns_lazy else {**result}
        touched = {}
        for row in (inputs, result) if returns_lazy else (inputs,):
            for name, value in row.data.items():
                if name not in row.keys_to_format:
                    touched[name] = value
        values = touched.copy()
        for name in self.removed:
            values.pop(name, None)
        values |= returned
        kept = []
        for name in asked if self._keeps_types else ():
            if name not in values or name not in self._features:
                continue
            if name in self._decoded:  # the writer would encode it in any case
                values[name] = cast_to_python_objects(values[name], only_1d_for_numpy=True)
            elif _is_equal(values[name], inputs.format(name)):
                del values[name]
                if name in returned or name not in inputs.data:
                    kept.append(name)
        removals = []
        for name in touched:
            if name not in returned and (name in values or name in self.removed):
                removals.append((name, name in self.removed))
        deleted = self._features.keys() - inputs.data.keys()
        fields = tuple(sorted(deleted)), tuple(sorted(kept)), tuple(sorted(removals))
        return _layout(asked, *fields), values

    def _only_adds(self, row: WatchedRow, result: dict[str, Any]) -> bool:
        """This is the usual call, for which `_changes` would take longer than a small transform."""
        return self._features.keys().isdisjoint(result) and row.is_as_given()

    def _output_of_table(self, inputs: Any, result: Any) -> Output:
        if not isinstance(table := _as_table(result), pa.Table):
            raise NoRowsError(result)
        return _table_output(table, Reads.of(inputs.asked) if self._is_lazy else self._reads)

    def call_batch(self, table: Any, positions: list[int]) -> Output:
        inputs = self._batch(table)
        result = self._call(inputs, [each + self._offset for each in positions])
        if not isinstance(result, Mapping):
            return self._output_of_table(inputs, result)
        returned = result.data if isinstance(result, LazyDict) else result
        return Output(*self._changes(inputs, result), returned=returned.keys())

    def call_row(self, rows: Rows, position: int) -> tuple[Layout, dict[str, Any]] | Output:
        """Return a row's values, which may join other rows' in one output, or else an output."""
        inputs: Any
        if self._is_lazy:
            inputs = WatchedRow(rows, position)
        elif self._format is None:
            inputs = {name: rows.value(name, position) for name in self._columns}
        else:
            inputs = format_table(rows.row(position), 0, self.formatter, self._columns or None)
        result = self._call(inputs, position + self._offset)
        if type(result) is dict and self._is_lazy and self._only_adds(inputs, result):
            layout = _layout_of_additions(frozenset(inputs.asked), self.removed, *inputs.given)
            return layout, result
        if isinstance(result, Mapping):
            return self._changes(inputs, result)
        if result is None:
            return NO_ROW
        if len(output := self._output_of_table(inputs, result)) != 1:
            raise ValueError(f"a map without batched=True must return one row, not {len(output)}")
        return output


class FilterCaller(MapCaller):
    """Calls the transform of a `filter`, which Datasets has made into a batched `map` of a
    function that returns the indices to keep."""

    def __init__(self, job: Mapping[str, Any], *, checks_length: bool) -> None:
        self._indices_of = job["function"].func
        function, *self._flags, self._mapping = job["function"].args
        super().__init__({**job, "function": function})
        is_batched, self.has_indices, self.has_rank, _ = self._flags
        self._checks_length = checks_length and is_batched
        self.is_batched = is_batched or self._format == "custom"  # which formats a whole batch
        #: What a call on one row is given. Datasets would decode every column.
        read = self._columns or [name for name in self._features if name in self._reads.columns]
        self._given = read or list(self._features)

    def _checked(self, count: int, /, *args: Any, **kwargs: Any) -> Any:
        verdicts = list(self.function(*args, **kwargs))
        check_length(self.function, count, len(verdicts))
        return [each.as_py() if isinstance(each, pa.Scalar) else each for each in verdicts]

    def call_batch(self, table: Any, positions: list[int]) -> Output:
        function, inputs = self.function, self._batch(table)
        if self._checks_length:
            function = functools.partial(self._checked, len(positions))
        arguments = self._arguments(inputs)
        indices = [each + self._offset for each in positions]
        found = self._indices_of(
            function, *self._flags, None, *arguments, indices, self._rank, **self.keywords
        )
        kept = set(found["indices"])
        layout = Layout(Reads.of(inputs.asked)) if self._is_lazy else self._layout
        return Output(layout, {KEEP: [each in kept for each in indices]})

    def call_row(self, rows: Rows, position: int) -> tuple[Layout, dict[str, Any]]:
        if self._format is None:
            inputs = {name: rows.value(name, position) for name in self._given}
        else:
            batch = self._batch(rows.row(position))
            inputs = {name: batch[name][0] for name in self._columns or batch.keys()}
        return self._layout, {KEEP: bool(self._call(inputs, position + self._offset))}

    def indices(self, verdicts: list[bool], indices: list[int]) -> Any:
        """Return what Datasets' own function does for a batch with these verdicts."""
        flags = True, False, False, None
        return self._indices_of(lambda _: verdicts, *flags, self._mapping, None, indices, None)


def check_length(function: Any, given: int, returned: int) -> None:
    if returned != given:
        name = getattr(function, "__name__", type(function).__name__)
        raise ValueError(
            f"{name} is marked @rowwise, so it must return one row for each that it is given, "
            f"but it returned {returned:,} for {given:,}"
        )
