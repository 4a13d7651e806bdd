"""Makes the calls of one shard, and notes what each took, read and returned."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Hashable
from typing import Any

from . import callers
from .columns import signature
from .keys import Keys
from .outputs import Output
from .paths import Paths
from .reads import Rows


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

    def all_paths(self) -> set[bytes]:
        return set(itertools.chain.from_iterable(self.paths))


class Maker:
    """`after_call` is called after each call of the transform."""

    def __init__(
        self,
        shard: Any,
        caller: callers.MapCaller,
        keys: Keys,
        paths: Paths,
        after_call: Callable[[], object],
    ) -> None:
        self._arrow = shard.with_format("arrow")
        self._caller, self._keys, self._paths, self._after_call = caller, keys, paths, after_call
        self.tally = Tally()
        #: The calls that have been neither checked nor stored yet.
        self.pending: list[Made] = []
        #: Those of them that a later call on one row may join, by the form of their results.
        self._open: dict[Hashable, Made] = {}
        self._last: Made | None = None

    def _table_of(self, positions: list[int], at_hand: Rows | None) -> Any:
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

    def _note(self, made: Made, units: list[int], seconds: float) -> Made:
        self.tally.seconds += seconds
        made.units += units
        made.seconds.append(seconds if self.tally.calls > 1 else math.inf)
        made.paths.append(self._paths.take())
        self._last = made
        self._after_call()
        return made

    def call_row(self, position: int, rows: Rows) -> Made:
        """Call the transform on one row, which becomes the last of what is returned."""
        self.tally.calls += 1
        self.tally.rows += 1
        began = time.perf_counter()
        result = self._caller.call_row(rows, position)
        seconds = time.perf_counter() - began
        if isinstance(result, Output):
            return self._note(self._add(result), [position], seconds)
        layout, values = result
        form = layout, *values, *map(signature, values.values())
        if (made := self._open.get(form)) is None:
            made = self._open[form] = self._add(Output(layout, {name: [] for name in values}))
        assert made.output.values is not None
        for name, column in made.output.values.items():
            column.append(values[name])
        return self._note(made, [position], seconds)

    def call(self, units: list[int], at_hand: Rows | None = None) -> Made:
        """Make one call, whose output no earlier call shares."""
        if not self._caller.is_batched:
            self.close_outputs()
            return self.call_row(units[0], self.rows_at(units[0]))
        positions = [each for unit in units for each in self._keys.positions_of(unit)]
        table = self._table_of(positions, at_hand)
        self.tally.calls += 1
        self.tally.rows += len(positions)
        began = time.perf_counter()
        output = self._caller.call_batch(table, positions)
        seconds = time.perf_counter() - began
        for name in output.names if self._keys.is_rowwise else ():
            column = output.batch[name] if output.values is None else output.values[name]
            callers.check_length(self._caller.function, len(positions), len(column))
        return self._note(self._add(output), units, seconds)

    def close_outputs(self) -> None:
        """Let no later call join the pending ones, whose outputs may then be converted."""
        self._open = {}

    def seal(self) -> None:
        """Close the outputs, and give the last call all that was read since it."""
        if self._last is not None:
            self._last.paths[-1] += self._paths.take()
        self._open, self._last = {}, None
