"""Finds the stored calls that may stand in for a shard's."""

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy
import pyarrow as pa

from ... import _core, _outside
from ..._inputs import inputs, moved_projects
from ..._inputs.inputs import Changes, Inputs
from .. import records
from . import files
from .blocks import Block
from .keys import Keys
from .outputs import Layout, Output, Piece
from .reads import Reads

#: Each set of columns that calls have read costs a pass over the shard.
_MAX_READS = 16
#: More files than this are used without a lock, so that the program has descriptors left.
_MAX_LOCKED = 128
_NONE = -1


class _Wanted:
    """The shard's keys, for one set of columns."""

    def __init__(self, keys: Any) -> None:
        self._keys, self._links = keys, numpy.empty(2 * len(keys), numpy.int32)
        _core.index_keys(keys, self._links)

    def among(self, stored: bytes, output_of: Any) -> Any:
        """Return the units without a match whose keys are in `stored`, and the index of each."""
        pairs = _core.match_keys(self._keys, self._links, output_of, stored)
        return numpy.frombuffer(pairs, numpy.int32).reshape(-1, 2).T


class Matches:
    """Call `search`, and in the end `close`.

    Args:
        removed: The job's `remove_columns`.
        anchors: Where the project is now.
    """

    def __init__(self, keys: Keys, removed: Collection[str], anchors: dict[str, str]) -> None:
        self._keys, self._removed, self._anchors = keys, removed, anchors
        self._wanted: dict[Reads, _Wanted] = {}
        #: For each unit: the index of its output, and where its rows start and stop in that.
        self._output_of = numpy.full(keys.count, _NONE, numpy.int32)
        self._starts, self._stops = numpy.zeros((2, keys.count), numpy.uint32)
        self._outputs: list[Output] = []
        self._locks: list[int] = []
        #: For each file in use: its outputs, and the changed paths that its first call had read.
        self._files: dict[Path, tuple[range, set[bytes]]] = {}
        self._costs: list[tuple[int, int]] = []
        #: What the calls depend on, as it is named now.
        self.inputs: Inputs = {}
        #: Whether the first call of an earlier run has changed the state.
        self.has_other_states = False

    def __len__(self) -> int:
        return int(numpy.count_nonzero(self._output_of != _NONE))

    def has(self, unit: int) -> bool:
        return bool(self._output_of[unit] != _NONE)

    def search(self, folder: Path, state: str, run: str) -> None:
        """A newer run's call goes before an older one's, and those of `run` are passed over."""
        for path in sorted(folder.glob(f"*{files.SUFFIX}"), reverse=True):
            with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
                if not path.name.startswith(run) and files.lock(file.fileno(), is_shared=True):
                    self._search_file(path, file.fileno(), state)
        self._wanted.clear()

    def _now(self, found: Inputs, about: files.Frame) -> Inputs:
        return moved_projects.follow(found, about.header["anchors"], self._anchors)[0]

    def _search_file(self, path: Path, descriptor: int, state: str) -> None:
        frames = files.frames_of(descriptor)
        if (about := next(frames, None)) is None:
            return
        self.has_other_states |= about.header["state"] != state
        if about.header["state"] != state:
            return
        first, mapped, shared = len(self._outputs), None, Inputs()
        opening = Inputs()
        with contextlib.suppress(files.DamageError, OSError):
            opening = self._now(_outside.unpack(about.read(descriptor, "inputs")), about)
            for frame in frames:
                if "layout" not in frame.header:  # all the calls after it depend on these
                    more = self._now(_outside.unpack(frame.read(descriptor, "inputs")), about)
                    if Changes(more, 1).counted:
                        break
                    shared |= more
                    continue
                if mapped is None:
                    with pa.memory_map(str(path)) as source:
                        mapped = source.read_buffer()
                with contextlib.suppress(files.DamageError):
                    self._search_block(frame, descriptor, mapped, about)
        if len(self._outputs) > first:
            inputs.merge(self.inputs, shared)
            changed = set(map(inputs.name_in, Changes(opening).counted))
            self._files[path] = range(first, len(self._outputs)), changed
            self._locks += [os.dup(descriptor)] if len(self._locks) < _MAX_LOCKED else []
            os.utime(path)

    def _candidates(self, frame: files.Frame, descriptor: int) -> tuple[Any, Any]:
        layout = Layout.from_json(frame.header["layout"])
        if layout.reads not in self._wanted and len(self._wanted) < _MAX_READS:
            everything = numpy.arange(self._keys.count, dtype=numpy.uint32)
            self._wanted[layout.reads] = _Wanted(self._keys.of(layout.reads, everything))
        if layout.reads not in self._wanted or not layout.suits(self._removed):
            return (), ()
        units, indexes = self._wanted[layout.reads].among(
            frame.read(descriptor, "keys"), self._output_of
        )
        return (units[units == 0], indexes[units == 0]) if layout.is_first else (units, indexes)

    def _search_block(
        self, frame: files.Frame, descriptor: int, mapped: Any, about: files.Frame
    ) -> None:
        units, indexes = self._candidates(frame, descriptor)
        if not len(units):
            return
        block = Block(frame, descriptor)
        calls = block.calls_of(indexes)
        of_calls = block.inputs_of(calls)
        if about.header["anchors"] != self._anchors:
            of_calls = {call: self._now(found, about) for call, found in of_calls.items()}
        current = {key: value for found in of_calls.values() for key, value in found.items()}
        changed = set(Changes(current).counted)
        stale = [call for call, found in of_calls.items() if not changed.isdisjoint(found)]
        holds = ~numpy.isin(calls, stale)
        units, indexes, calls = units[holds], indexes[holds], calls[holds]
        if not len(units):
            return
        self._outputs.append(block.output(mapped))
        self._output_of[units] = len(self._outputs) - 1
        self._starts[units], self._stops[units] = block.rows_of(
            indexes, is_one_to_one=self._keys.is_one_to_one
        )
        inputs.merge(self.inputs, {k: v for k, v in current.items() if k not in changed})
        cheapest = block.micros[calls].argmin()
        self._costs.append((int(block.micros[calls[cheapest]]), int(units[cheapest])))

    def least_seconds(self) -> float:
        """Return how long the quickest matching call took."""
        return min(self._costs)[0] / 1e6

    def cheapest(self, count: int) -> list[int]:
        """Return up to `count` units to compute again as a check."""
        first = min(self._costs)[1]
        others = numpy.flatnonzero(self._output_of == self._output_of[first])[:count].tolist()
        return sorted([first, *(each for each in others if each != first)][:count])

    def pieces(self, first: int, last: int) -> Iterator[tuple[Piece, int]]:
        """Yield those from `first` on up to one that is missing, each with the unit after it."""
        outputs, starts = self._output_of[first:last], self._starts[first:last]
        stops = self._stops[first:last]
        is_break = (outputs[1:] != outputs[:-1]) | (starts[1:] != stops[:-1])
        if outputs[0] != _NONE and not is_break.any():
            yield Piece(self._outputs[outputs[0]], int(starts[0]), int(stops[-1])), last
            return
        ends = numpy.append(numpy.flatnonzero(is_break) + 1, last - first)
        begins = numpy.append(0, ends[:-1])
        fields = outputs[begins], starts[begins], stops[ends - 1], ends + first
        for output, start, stop, end in zip(*(each.tolist() for each in fields), strict=True):
            if output == _NONE:
                return
            yield Piece(self._outputs[output], start, stop), end

    def missing(self, first: int, count: int) -> list[int]:
        """Return the next `count` units from `first` on that have no match."""
        found: list[int] = []
        while len(found) < count and first < self._keys.count:
            window = self._output_of[first : first + max(count, 4096)]
            found += (numpy.flatnonzero(window == _NONE)[: count - len(found)] + first).tolist()
            first += len(window)
        return found

    def forget_readers_of(self, paths: set[bytes]) -> None:
        """A library may open a file at its first use only. This run's first call has read `paths`,
        so if an earlier run's did and one has changed, all that run's calls may depend on it."""
        for outputs, changed in self._files.values():
            if not changed.isdisjoint(paths):
                is_theirs = (self._output_of >= outputs.start) & (self._output_of < outputs.stop)
                self._output_of[is_theirs] = _NONE

    def next_match(self, first: int, stop: int) -> int:
        """Return the first unit of a range that has a match, or else its end."""
        found = numpy.flatnonzero(self._output_of[first:stop] != _NONE)
        return first + int(found[0]) if len(found) else stop

    def drop(self, first: int, end: int) -> None:
        self._output_of[first:end] = _NONE

    def forget(self, *, removes: bool = False) -> None:
        self._output_of[:] = _NONE
        self._outputs.clear()
        records.discard(list(self._files) if removes else [])
        self.close()

    def close(self) -> None:
        while self._locks:
            os.close(self._locks.pop())
