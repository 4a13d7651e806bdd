"""Arrow values, however they are chunked or sliced."""

from collections.abc import Iterator
from typing import Any

from ..rules import Method, Rule, Rules, state

_ROWS_AT_ONCE = 4096


def _column_bytes(column: Any) -> Iterator[Any]:
    """Yield a column's rows as IPC streams. Concatenating them first removes chunks and offsets."""
    import pyarrow

    column = column if isinstance(column, pyarrow.ChunkedArray) else pyarrow.chunked_array([column])
    schema = pyarrow.schema([("", column.type)])
    yield schema.serialize()
    for start in range(0, len(column), _ROWS_AT_ONCE):
        rows = pyarrow.concat_arrays(column.slice(start, _ROWS_AT_ONCE).chunks)
        sink = pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_stream(sink, schema) as writer:  # a stream holds dictionaries too
            writer.write_batch(pyarrow.record_batch([rows], schema=schema))
        yield sink.getvalue()


def _table_bytes(table: Any) -> Iterator[Any]:
    yield table.schema.serialize()
    yield str(table.num_rows).encode()
    for column in table.columns:
        yield from _column_bytes(column)


RULES: Rules = {
    "pyarrow.lib.Array": Rule(Method.STREAM, _column_bytes, is_value=True),
    "pyarrow.lib.ChunkedArray": Rule(Method.STREAM, _column_bytes, is_value=True),
    "pyarrow.lib.Table": Rule(Method.STREAM, _table_bytes, is_value=True),
    "pyarrow.lib.RecordBatch": Rule(Method.STREAM, _table_bytes, is_value=True),
    "pyarrow.lib.Buffer": Rule(Method.STREAM, lambda buffer: [buffer], is_value=True),
    "pyarrow.lib.Schema": state(lambda schema: schema.serialize().to_pybytes(), is_value=True),
}
