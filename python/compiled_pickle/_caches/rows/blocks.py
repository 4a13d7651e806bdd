"""A block is one frame's calls: their keys, their inputs and their rows."""

import itertools
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy
import pyarrow as pa

from ... import _outside
from ..._inputs import inputs
from ..._inputs.inputs import Inputs
from . import columns, files
from .keys import WORD, Keys
from .makers import Made
from .outputs import Layout, Output

_NUMBER = numpy.dtype("<u4")
_MOST = int(numpy.iinfo(_NUMBER).max)


class OwnInputs(NamedTuple):
    """The inputs that belong to the calls which read their paths, and not to all."""

    inputs: Inputs
    #: The keys that paths have beside that of a file. Few have any.
    other_keys: dict[bytes, tuple[bytes, ...]]


def split(found: Inputs, paths: set[bytes]) -> tuple[OwnInputs, Inputs]:
    """Part the inputs of `paths` from the rest. `found` is used up."""
    other_keys: dict[bytes, tuple[bytes, ...]] = {}
    rest = {}
    for key in sorted(found.keys() - map(inputs.FILE.__add__, paths)):
        if key[:1] in inputs.PATH_KINDS and (path := inputs.name_in(key)) in paths:
            other_keys[path] = (*other_keys.get(path, ()), key)
        else:
            rest[key] = found.pop(key)
    return OwnInputs(found, other_keys), rest


def _joined(calls: list[Made]) -> Output:
    first = calls[0].output
    table = pa.Table.from_batches([each.output.batch for each in calls]).combine_chunks()
    return Output(first.layout, None, next(iter(table.to_batches()), first.batch), first.kinds)


def _counts(made: Made) -> Any:
    """Return each call's numbers of units, rows, inputs (left open) and microseconds."""
    counts = numpy.empty((len(made.seconds), 4), _NUMBER)
    counts[:, 0], counts[:, 1] = len(made.units) // len(counts), len(made.output) // len(counts)
    counts[:, 3] = numpy.minimum(numpy.array(made.seconds) * 1e6, _MOST)
    return counts


def _encode(calls: list[Made], keys: Keys, own: OwnInputs) -> Any:
    output = _joined(calls)
    units = numpy.concatenate([each.units for each in calls])
    order = numpy.argsort(units)
    digests = numpy.empty((len(units), 2), WORD)
    digests[order] = keys.of(output.layout.reads, units[order])
    paths = tuple(itertools.chain.from_iterable(each.paths for each in calls))
    input_counts, references, packed = _outside.pack_calls(paths, *own)
    counts = numpy.concatenate(list(map(_counts, calls)))
    counts[:, 2] = numpy.frombuffer(input_counts, _NUMBER)
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), output.batch.schema) as stream:
        stream.write_batch(output.batch)
    rows = sum(len(keys.positions_of(unit)) for unit in units) if keys.unit_size > 1 else len(units)
    return files.encode(
        {"layout": output.layout, "kinds": output.kinds, "rows": rows},
        keys=digests.tobytes(),
        counts=counts.tobytes(),
        references=references,
        inputs=packed,
        rows=sink.getvalue(),
    )


def encode(
    calls: list[Made], keys: Keys, own: OwnInputs, converter: columns.Converter
) -> Iterator[Any]:
    """Yield the pieces of the calls' frames."""
    groups: dict[Hashable, list[Made]] = {}
    for made in calls:
        made.output.convert(converter)
        groups.setdefault(made.output.form, []).append(made)
    for group in groups.values():
        yield from _encode(group, keys, own)


class Block:
    """Raises DamageError."""

    def __init__(self, frame: files.Frame, descriptor: int) -> None:
        self._frame, self._descriptor = frame, descriptor
        counts = numpy.frombuffer(frame.read(descriptor, "counts"), _NUMBER).reshape(-1, 4)
        self._units, self._rows, self._inputs, self.micros = counts.astype(numpy.int64).T

    def calls_of(self, units: Any) -> Any:
        return numpy.searchsorted(numpy.cumsum(self._units), units, "right")

    def rows_of(self, units: Any, *, is_one_to_one: bool) -> tuple[Any, Any]:
        """Return where the rows of each start and stop."""
        if is_one_to_one:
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
