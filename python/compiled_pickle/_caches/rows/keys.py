"""The keys of a shard's units. A unit is the rows of one call, or under `@rowwise` one row."""

from collections.abc import Mapping
from typing import Any

import numpy
from xxhash import xxh3_128_digest

from ... import _core
from .callers import MapCaller
from .reads import Reads

#: A key is two of these.
WORD = numpy.dtype("<u8")
_SLAB_ROWS = 2**16
_ODD = numpy.uint64(0x9E3779B97F4A7C15)


class Keys:
    """Raises TypeError for a column that cannot be read."""

    def __init__(self, job: Mapping[str, Any], caller: MapCaller, *, is_rowwise: bool) -> None:
        self._shard = shard = job["shard"]
        self.is_rowwise = is_rowwise
        #: Whether each unit is one row, and gives one row.
        self.is_one_to_one = is_rowwise or not caller.is_batched
        self._offset = job.get("offset", 0) if caller.has_indices else None
        size = job.get("batch_size", 1000) if job.get("batched") else 1
        self.batch_size = size if size and size > 0 else len(shard)
        self.rows = len(shard) - len(shard) % self.batch_size * bool(job.get("drop_last_batch"))
        self.unit_size = 1 if self.is_one_to_one else self.batch_size
        self.count = -(-self.rows // self.unit_size)
        options = sorted(
            each for each in shard.format["format_kwargs"].items() if each[0] != "transform"
        )
        self._setting = [
            *(caller.is_batched, job.get("input_columns"), shard.format["type"], options),
            *(self._offset is None, caller.has_rank and [job.get("rank")]),
            *(job.get("try_original_type"), job.get("on_mixed_types")),
        ]
        self._tables: dict[Reads, tuple[bytes, list[Any], Any]] = {}

    def positions_of(self, unit: int) -> range:
        return range(unit * self.unit_size, min((unit + 1) * self.unit_size, self.rows))

    def _table(self, reads: Reads) -> tuple[bytes, list[Any], Any]:
        """Return a salt, the record batches of these columns, and the row at which each ends."""
        if reads not in self._tables:
            features = self._shard.features
            table = self._shard.data.table.select([c for c in reads.columns if c in features])
            about = [(name, features.get(name)) for name in reads.columns], table.schema.types
            salt = ascii([self._setting, about, reads.lists and list(features)]).encode()
            batches = table.to_batches() if table.num_columns else []
            ends = numpy.cumsum([each.num_rows for each in batches], dtype=numpy.int64)
            self._tables[reads] = xxh3_128_digest(salt), batches, ends
        return self._tables[reads]

    def _of_rows(self, reads: Reads, positions: Any) -> Any:
        salt, batches, ends = self._table(reads)
        found = numpy.tile(numpy.frombuffer(salt, WORD), (len(positions), 1))
        rows = positions
        if self._shard._indices is not None:
            first, count = int(positions.min()), int(numpy.ptp(positions)) + 1
            mapping = self._shard._indices.fast_slice(first, count).column(0)
            rows = mapping.to_numpy()[positions - first].astype(numpy.int64)
        order = numpy.argsort(rows, kind="stable")
        stops = numpy.searchsorted(rows[order], ends)
        for index in numpy.flatnonzero(numpy.diff(stops, prepend=0)):
            batch, chosen = batches[index], order[stops[index - 1] if index else 0 : stops[index]]
            within = rows[chosen] - (ends[index] - batch.num_rows)
            digests = _core.digest_rows(batch.__arrow_c_array__(), salt, within)
            found[chosen] = numpy.frombuffer(digests, WORD).reshape(-1, 2)
        if self._offset is not None:
            found += ((positions + self._offset).astype(WORD) * _ODD)[:, None]
        return found

    def _of_slab(self, reads: Reads, units: Any) -> Any:
        positions = (units[:, None] * self.unit_size + numpy.arange(self.unit_size)).ravel()
        found = self._of_rows(reads, positions[positions < self.rows])
        if self.unit_size == 1:
            return found
        starts = range(0, len(found), self.unit_size)
        parts = (found[at : at + self.unit_size] for at in starts)
        # A batch of one row has the same key under any batch size.
        joined = b"".join(xxh3_128_digest(x) if len(x) > 1 else x.tobytes() for x in parts)
        return numpy.frombuffer(joined, WORD).reshape(-1, 2)

    def of(self, reads: Reads, units: Any) -> Any:
        """`units` is an ascending array. Return a row of two words for each."""
        found = numpy.empty((len(units), 2), WORD)
        # Shuffled rows are spread over all record batches, and each slab pays for each of those.
        step = max(1, max(_SLAB_ROWS, self.rows // 16) // self.unit_size)
        for at in range(0, len(units), step):
            found[at : at + step] = self._of_slab(reads, units[at : at + step].astype(numpy.int64))
        return found
