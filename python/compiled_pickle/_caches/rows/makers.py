"""Makes the calls of one shard, and notes what each took, read and returned."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Hashable
from typing import Any

from ..state.readings import Digests
from . import callers
from .columns import signature
from .keys import Keys
from .outputs import NO_ROW, Layout, Output, Piece
from .paths import Paths
from .reads import Rows

_chain = itertools.chain.from_iterable


@dataclasses.dataclass
class Tally:
    """How a shard went."""

    reused: int = 0
    #: Of the calls that were made, of their rows, and of the time that they took.
    calls: int = 0
    rows: int = 0
    seconds: float = 0.0
    #: Why rows were not stored or not reused, in words that follow "since".
    reason: str | None = None

    @property
    def counts(self) -> set[int]:
        """What a count of calls may have grown by."""
        return {self.calls, self.rows}


@dataclasses.dataclass(eq=False)
class Made:
    """Calls that this run has made: one on a batch, or several on a row each."""

    units: list[int]
    output: Output
    #: Of each call. The run's first counts as endless, so that a later run checks another.
    seconds: list[float]
    #: What each call has read.
    paths: list[tuple[bytes, ...]]


def paths_of(calls: list[Made]) -> set[bytes]:
    return set(_chain(_chain(made.paths for made in calls)))


class Maker:
    """Calls the transform, and keeps the calls until they are stored."""

    def __init__(
        self,
        shard: Any,
        caller: callers.MapCaller,
        keys: Keys,
        paths: Paths,
        after_first_call: Callable[[], Digests],
    ) -> None:
        self._arrow = shard.with_format("arrow")
        self._caller, self._keys, self._paths = caller, keys, paths
        self._after_first_call = after_first_call
        self.tally = Tally()
        #: Of the weights that the first call has loaded, if they were read as it ended.
        self.loaded: Digests = {}
        #: The calls that have been neither checked nor stored yet.
        self.pending: list[Made] = []
        #: Those of them that a later call on one row may join, by the form of their results.
        self._open: dict[Hashable, Made] = {}
        self.last: Made | None = None

    def table_of(self, positions: list[int], at_hand: Rows | None = None) -> Any:
        start, stop = positions[0], positions[-1] + 1
        if stop - start > len(positions):
            return self._arrow[positions]
        if at_hand is not None and at_hand.start <= start and stop <= at_hand.stop:
            return at_hand.table.slice(start - at_hand.start, stop - start)
        return self._arrow[start:stop]

    def rows_at(self, position: int) -> Rows:
        return Rows(self._arrow[position : position + 1], position, self._caller.formatter)

    def _add(self, output: Output) -> Made:
        self.pending.append(made := Made([], output, [], []))
        return made

    def _end_first_call(self, made: Made) -> None:
        made.seconds[-1] = math.inf
        self.loaded = self._after_first_call()

    def _made_for(self, result: tuple[Layout, dict[str, Any]] | Output) -> Made:
        """Add a row's result to the pending output that has its form."""
        if isinstance(result, Output):
            return self._add(result)
        layout, values = result
        form = layout, *values, *map(signature, values.values())
        if (made := self._open.get(form)) is None:
            made = self._open[form] = self._add(Output(layout, {name: [] for name in values}))
        assert made.output.values is not None
        for name, column in made.output.values.items():
            column.append(values[name])
        return made

    def call_rows(self, positions: range, rows: Rows, until: float) -> list[Piece]:
        """Call the transform on each row in turn, and return the results. Stop early at a None, or
        if the next call may end after `until`, by `time.monotonic`."""
        tally, call, clock = self.tally, self._caller.call_row, time.monotonic
        take_paths = self._paths.take
        starts: list[tuple[Made, int, int]] = []  # where the results turn to another output
        made = None
        for position in positions:
            tally.calls += 1
            tally.rows += 1
            began = clock()
            result = call(rows, position)
            seconds = clock() - began
            if (other := self._made_for(result)) is not made:
                self.last = made = other
                starts.append((made, len(made.units), position))
            tally.seconds += seconds
            made.units.append(position)
            made.seconds.append(seconds)
            made.paths.append(take_paths())
            if tally.calls == 1:
                self._end_first_call(made)
            if result is NO_ROW or began + 2 * seconds >= until:
                break
        ends = [*(each[2] for each in starts[1:]), position + 1]
        pairs = zip(starts, ends, strict=True)
        return [Piece(x.output, start, start + end - first) for (x, start, first), end in pairs]

    def call(self, units: list[int], at_hand: Rows | None = None) -> Made:
        """Make one call, whose output no earlier call shares."""
        if not self._caller.is_batched:
            self.close_outputs()
            self.call_rows(range(units[0], units[0] + 1), self.rows_at(units[0]), 0)
            return self.pending[-1]
        positions = [each for unit in units for each in self._keys.positions_of(unit)]
        table = self.table_of(positions, at_hand)
        self.tally.calls += 1
        self.tally.rows += len(positions)
        began = time.monotonic()
        output = self._caller.call_batch(table, positions)
        seconds = time.monotonic() - began
        for name in output.names if self._keys.is_rowwise else ():
            column = output.batch[name] if output.values is None else output.values[name]
            callers.check_length(self._caller.function, len(positions), len(column))
        self.tally.seconds += seconds
        self.last = made = Made(units, output, [seconds], [self._paths.take()])
        self.pending.append(made)
        if self.tally.calls == 1:
            self._end_first_call(made)
        return made

    def close_outputs(self) -> None:
        """Let no later call join the pending ones, whose outputs may then be converted."""
        self._open = {}

    def seal(self) -> None:
        """Close the outputs, and give the last call all that was read since it."""
        if self.last is not None:
            self.last.paths[-1] += self._paths.take()
        self.last = None
        self.close_outputs()
