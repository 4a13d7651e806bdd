"""A block is one frame's calls: their keys, their inputs and their rows."""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy
import pyarrow as pa

from ... import _outside
from ..._inputs import inputs
from ..._inputs.inputs import Inputs
from . import columns, files
from .keys import WORD, Keys
from .outputs import Layout, Output

_NUMBER = numpy.dtype("<u4")
_MOST = int(numpy.iinfo(_NUMBER).max)


@dataclasses.dataclass
class Made:
    """One call that this run has made."""

    units: Sequence[int]
    output: Output
    #: Infinite for a run's first call, which is thus the last that a later run would check.
    seconds: float
    paths: set[bytes]


def _group_of(call: Made) -> Hashable:
    output = call.output
    if output.values is None or output.batch is not None:
        return output.form
    return output.layout, *((k, columns.signature(v[0])) for k, v in output.values.items())


def _joined(calls: list[Made], converter: columns.Converter) -> Output:
    """Calls of one row are converted together, which costs far less."""
    first = calls[0].output
    if first.batch is not None:
        table = pa.Table.from_batches([each.output.batch for each in calls]).combine_chunks()
        return Output(first.layout, None, next(iter(table.to_batches()), first.batch), first.kinds)
    values = {name: [each.output.column(name, 0, 1)[0] for each in calls] for name in first.names}
    (output := Output(first.layout, values)).convert(converter)
    return output


def _encode(calls: list[Made], output: Output, keys: Keys, found: dict[bytes, Inputs]) -> Any:
    units = numpy.fromiter((unit for each in calls for unit in each.units), numpy.int64)
    order = numpy.argsort(units)
    digests = numpy.empty((len(units), 2), WORD)
    digests[order] = keys.of(output.layout.reads, units[order])
    numbered: dict[bytes, int] = {}
    used: Inputs = {}
    references, counts = [], []
    for call in calls:
        own = {k: v for path in call.paths & found.keys() for k, v in found[path].items()}
        used |= own
        references += [numbered.setdefault(key, len(numbered)) for key in own]
        micros = min(call.seconds * 1e6, _MOST)
        counts.append((len(call.units), len(call.output), len(own), int(micros)))
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), output.batch.schema) as stream:
        stream.write_batch(output.batch)
    rows = sum(len(keys.positions_of(unit)) for unit in units) if keys.unit_size > 1 else len(units)
    return files.encode(
        {"layout": output.layout, "kinds": output.kinds, "rows": rows},
        keys=digests.tobytes(),
        counts=numpy.array(counts, _NUMBER).tobytes(),
        references=numpy.array(references, _NUMBER).tobytes(),
        inputs=_outside.pack(used),
        rows=sink.getvalue(),
    )


def encode(
    calls: list[Made], keys: Keys, own_inputs: Inputs, converter: columns.Converter
) -> Iterator[Any]:
    """Yield the pieces of their frames. `own_inputs` are those that belong to single calls."""
    by_path: dict[bytes, Inputs] = {}
    for key, value in own_inputs.items():
        by_path.setdefault(inputs.name_in(key), {})[key] = value
    groups: dict[Hashable, list[Made]] = {}
    for call in calls:
        groups.setdefault(_group_of(call), []).append(call)
    for group in groups.values():
        yield from _encode(group, _joined(group, converter), keys, by_path)


class Block:
    """Raises DamageError."""

    def __init__(self, frame: files.Frame, descriptor: int) -> None:
        self._frame, self._descriptor = frame, descriptor
        counts = numpy.frombuffer(frame.read(descriptor, "counts"), _NUMBER).reshape(-1, 4)
        self._units, self._rows, self._inputs, self.micros = counts.astype(numpy.int64).T

    def calls_of(self, units: Any) -> Any:
        return numpy.searchsorted(numpy.cumsum(self._units), units, "right")

    def rows_of(self, units: Any, *, is_rowwise: bool) -> tuple[Any, Any]:
        """Return where the rows of each start and stop."""
        if is_rowwise:
            return units, units + 1
        stops = numpy.cumsum(self._rows)[units]
        return stops - self._rows[units], stops

    def inputs_of(self, calls: Any) -> dict[int, Inputs]:
        """Those that have none are left out."""
        if not self._inputs.any():
            return {}
        items = list(_outside.unpack(self._frame.read(self._descriptor, "inputs")).items())
        references = self._frame.read(self._descriptor, "references")
        numbers, stops = numpy.frombuffer(references, _NUMBER).tolist(), numpy.cumsum(self._inputs)
        starts, stops = (stops - self._inputs).tolist(), stops.tolist()
        return {
            call: dict(items[each] for each in numbers[starts[call] : stops[call]])
            for call in numpy.unique(calls).tolist()
        }

    def output(self, mapped: Any) -> Output:
        """`mapped` is the whole file."""
        self._frame.check("rows", data := mapped.slice(*self._frame.place_of("rows")))
        header, batch = self._frame.header, pa.ipc.open_stream(data).read_next_batch()
        return Output(Layout.from_json(header["layout"]), None, batch, tuple(header["kinds"]))
