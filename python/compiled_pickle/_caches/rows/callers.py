"""Calls a transform on some rows of a shard, with the arguments that Datasets would give it."""

import functools
import sys
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from datasets.features.features import cast_to_python_objects, require_decoding
from datasets.formatting import format_table, get_formatter
from datasets.formatting.formatting import LazyDict

from .outputs import Layout, Output
from .reads import Reads, WatchedBatch, WatchedRow, constant_reads

#: The column in which a filter's verdicts are stored.
KEEP = "keep"


class NoRowsError(Exception):
    """The transform has returned something else, which is Datasets' to judge."""

    def __init__(self, result: Any) -> None:
        self.result = result


def _as_table(result: Any) -> Any:
    if isinstance(result, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        return pa.Table.from_pandas(result)
    is_polars = isinstance(result, getattr(sys.modules.get("polars"), "DataFrame", ()))
    return result.to_arrow() if is_polars else result


def _touched(row: Any) -> dict[str, Any]:
    return {name: value for name, value in row.data.items() if name not in row.keys_to_format}


def _is_equal(first: Any, second: Any) -> bool:
    try:
        return type(first) is type(second) and (first == second) is True
    except (ValueError, RuntimeError, TypeError):  # an array is among them
        return False


class MapCaller:
    """`job` holds the arguments of `Dataset._map_single`."""

    def __init__(self, job: Mapping[str, Any]) -> None:
        shard = job["shard"]
        self.function, self.keywords = job["function"], job.get("fn_kwargs") or {}
        #: Whether one call gets several rows, and whether Datasets' writer does.
        self.is_batched = self.writes_batches = bool(job.get("batched"))
        self.has_indices, self.has_rank = job.get("with_indices"), job.get("with_rank")
        self.removed = frozenset(job.get("remove_columns") or ())
        self._rank, self._offset = job.get("rank"), job.get("offset", 0)
        self._features, self._columns = shard.features, job.get("input_columns")
        self._format = shard.format["type"]
        self._keeps_types = job.get("try_original_type", True)
        self._is_lazy = not self._columns and self._format is None
        options = shard.format["format_kwargs"]
        self._formatter = get_formatter(self._format, features=shard.features, **options)
        self._reads = self._known_reads()

    def _known_reads(self) -> Reads:
        whole = Reads(tuple(sorted(self._features)), True)
        if self._columns:
            return Reads(tuple(sorted(self._columns)), False)
        return whole if self._format == "custom" else constant_reads(self.function) or whole

    def _inputs(self, table: Any, is_batch: bool) -> tuple[Any, list[Any]]:
        if self._is_lazy:
            inputs = (WatchedBatch if is_batch else WatchedRow)(table, self._formatter)
        else:
            key = range(table.num_rows) if is_batch else 0
            inputs = format_table(table, key, self._formatter, format_columns=self._columns)
        return inputs, [inputs] if self._columns is None else [inputs[c] for c in self._columns]

    def __call__(self, table: Any, positions: list[int]) -> Output:
        """An unbatched call's values are put in lists of one."""
        inputs, arguments = self._inputs(table, self.is_batched)
        indices = [each + self._offset for each in positions] if self.has_indices else []
        arguments += [indices if self.is_batched else indices[0]] if self.has_indices else []
        arguments += [self._rank] if self.has_rank else []
        result = _as_table(self.function(*arguments, **self.keywords))
        reads = inputs.reads() if self._is_lazy else self._reads
        if isinstance(result, pa.Table):
            arrays = [pa.concat_arrays(each.chunks or [each.combine_chunks()]) for each in result]
            batch = pa.RecordBatch.from_arrays(arrays, schema=result.schema)
            return Output(Layout(reads, None, is_table=True), None, batch, ("",) * len(arrays))
        if not isinstance(result, Mapping):
            raise NoRowsError(result)
        if self._is_lazy:
            layout, values = self._merged(table, inputs, result, reads)
        else:
            layout, values = Layout(reads, () if isinstance(inputs, Mapping) else None), {**result}
        returned = result.data if isinstance(result, LazyDict) else result
        values = values if self.is_batched else {name: [value] for name, value in values.items()}
        return Output(layout, values, returned=returned.keys())

    def _merged(
        self, table: Any, inputs: Any, result: Mapping[str, Any], reads: Reads
    ) -> tuple[Layout, dict[str, Any]]:
        """Datasets writes the columns that were read or assigned, and over them those returned."""
        is_lazy = isinstance(result, LazyDict)
        explicit = {} if is_lazy else {**result}
        touched = _touched(inputs) | (_touched(result) if is_lazy else {})
        values = {name: value for name, value in touched.items() if name not in self.removed}
        values |= explicit
        kept = []
        for name in reads.columns if self._keeps_types else ():
            if name not in values or name not in self._features:
                continue
            if require_decoding(self._features[name]):  # the writer would encode it in any case
                values[name] = cast_to_python_objects(values[name], only_1d_for_numpy=True)
            elif _is_equal(values[name], inputs.format(name)):
                del values[name]
                kept += [name] if name in explicit or name not in inputs.data else []
        decided = (
            name for name in touched.keys() - explicit if name in values or name in self.removed
        )
        removals = tuple((name, name in self.removed) for name in sorted(decided))
        deleted = tuple(name for name in table.column_names if name not in inputs.data)
        return Layout(reads, deleted, tuple(kept), removals), values


class FilterCaller(MapCaller):
    """Datasets' `filter` is a batched `map` of a function that gives the indices to keep."""

    def __init__(self, job: Mapping[str, Any], *, checks_length: bool) -> None:
        self._indices_of = job["function"].func
        function, *self._flags, self._mapping = job["function"].args
        super().__init__({**job, "function": function})
        is_batched, self.has_indices, self.has_rank, _ = self._flags
        self._calls_each_row, self._checks_length = not is_batched, checks_length and is_batched
        self.is_batched = is_batched or self._format == "custom"  # which formats a whole batch

    def _checked(self, count: int, /, *args: Any, **kwargs: Any) -> Any:
        verdicts = self.function(*args, **kwargs)
        check_length(self.function, count, len(verdicts := list(verdicts)))
        return [each.as_py() if isinstance(each, pa.Scalar) else each for each in verdicts]

    def __call__(self, table: Any, positions: list[int]) -> Output:
        reads, function = self._reads, self.function
        if self._calls_each_row and self._is_lazy:  # Datasets would decode every column
            names = [name for name in table.column_names if name in reads.columns]
            table = table.select(names or table.column_names)
        if self._checks_length:
            function = functools.partial(self._checked, len(positions))
        inputs, arguments = self._inputs(table, True)
        indices = [each + self._offset for each in positions]
        found = self._indices_of(
            function, *self._flags, None, *arguments, indices, self._rank, **self.keywords
        )
        reads = inputs.reads() if self._is_lazy and not self._calls_each_row else reads
        kept = set(found["indices"])
        return Output(Layout(reads), {KEEP: [each in kept for each in indices]})

    def indices(self, verdicts: list[bool], indices: list[int]) -> Any:
        flags = True, False, False, None
        return self._indices_of(lambda _: verdicts, *flags, self._mapping, None, indices, None)


def check_length(function: Any, given: int, returned: int) -> None:
    if returned != given:
        name = getattr(function, "__name__", type(function).__name__)
        raise ValueError(
            f"{name} is marked @rowwise, so it must return one row for each that it is given, "
            f"but it returned {returned:,} for {given:,}"
        )
