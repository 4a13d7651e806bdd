"""Runs one shard of a `map` or `filter`: it reuses the calls that are stored, and makes the rest.

Datasets keeps its own loop and writer. It is given a function that gets rows undecoded.
"""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._fingerprint.unreadable import is_refusal
from ..._inputs.collectors import Collector
from ..._inputs.count_files import CountLines
from ..._inputs.findings import Findings
from ..._inputs.inputs import Inputs
from ..._inputs.named import Named
from ..transforms import Transform
from . import callers, temporary_files
from .blocks import Made
from .columns import Converter, UnstorableError
from .deliveries import Delivery
from .keys import Keys
from .matches import Matches
from .outputs import Piece
from .paths import Paths
from .recorders import Pace, Recorder
from .state_checks import StateChangedError, StateCheck

if TYPE_CHECKING:
    from .plans import Plan

#: Under `@rowwise`, the rows that are computed again as a check.
_FEW = 2


@dataclasses.dataclass
class Tally:
    reused: int = 0
    #: Of the calls that were made, and of their rows.
    calls: int = 0
    rows: int = 0
    #: Why rows were not stored or not reused, in words that follow "since".
    reason: str | None = None


class Shard:
    """`job` holds the arguments of `Dataset._map_single`."""

    def __init__(
        self,
        plan: "Plan",
        job: Mapping[str, Any],
        collector: Collector,
        after_call: Callable[[], object],
    ) -> None:
        self._plan, self._job, self._collector, self._after_call = plan, job, collector, after_call
        self._caller = caller = (
            callers.FilterCaller(job, checks_length=plan.is_rowwise)
            if plan.verb == "filter"
            else callers.MapCaller(job)
        )
        self._is_rowwise = plan.is_rowwise and caller.is_batched
        self._keys = Keys(job, caller, is_rowwise=self._is_rowwise)
        self._converter = Converter({k: job[k] for k in job.keys() & {"on_mixed_types"}})
        self._deliver = Delivery(job, caller)
        self._matches = self._new_matches()
        self._recorder = Recorder(plan, collector, self._keys, self._converter)
        self._paths, self._pace = Paths(collector.watch.start.folder), Pace()
        self._arrow = job["shard"].with_format("arrow")
        #: None once no call can be stored or reused.
        self._state_check: StateCheck | None = None
        self._stores = plan.stores
        #: The units that were computed ahead of their turn.
        self._ready: dict[int, Piece] = {}
        self.tally = Tally()

    def _new_matches(self) -> Matches:
        removed, anchors = self._caller.removed, self._plan.anchors
        return Matches(self._keys, removed, anchors, is_rowwise=self._is_rowwise)

    def _give_up(self, reason: str, *, discards: bool) -> None:
        self.tally.reason = self.tally.reason or reason
        self._state_check, self._stores = None, False
        self._recorder.pending.clear()
        self._matches.forget()
        if discards:
            self._recorder.discard()

    @contextlib.contextmanager
    def _aside(self, *, discards: bool = True) -> Iterator[None]:
        """For our own work, which the run does not depend on and must not fail for."""
        for call in self._recorder.pending[-1:]:
            call.paths |= self._paths.take()
        with self._collector.paused():
            try:
                yield
            except StateChangedError as error:
                self._give_up(str(error), discards=discards)
            except Exception as error:
                is_refusal(error, False)  # raises it again if it came from a signal handler
                self._give_up(f"of an error ({type(error).__name__}: {error})", discards=False)
        self._paths.skip()

    @contextlib.contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except UnstorableError as error:
            self.tally.reason, self._stores = str(error), False

    def _search(self) -> None:
        self._matches.close()
        self._matches = self._new_matches()
        if self._plan.loads:
            self._matches.search(Path(str(self._plan.folder)), self._recorder.state, self._plan.run)

    def _begin(self) -> None:
        caller, formatter = (
            self._caller,
            self._job["shard"].format["format_kwargs"].get("transform"),
        )
        arguments = {"fn_kwargs": caller.keywords, "format": formatter}
        transform = Transform("", caller.function, arguments, caller.keywords, "", lambda _: None)
        self._state_check = StateCheck(transform, self._collector.watch.library_variables)
        self._search()

    def _call(self, units: list[int], table: Any = None) -> Made:
        positions = [each for unit in units for each in self._keys.positions_of(unit)]
        if table is None:
            is_range = positions[-1] - positions[0] < len(positions)
            table = self._arrow[slice(positions[0], positions[-1] + 1) if is_range else positions]
        self.tally.calls, self.tally.rows = self.tally.calls + 1, self.tally.rows + len(positions)
        began = time.perf_counter()
        output = self._caller(table, positions)
        seconds = time.perf_counter() - began
        self._after_call()
        for name in output.names if self._is_rowwise else ():
            column = output.batch[name] if output.values is None else output.values[name]
            callers.check_length(self._caller.function, len(positions), len(column))
        self._recorder.seconds, self._recorder.rows = (
            self._recorder.seconds + seconds,
            self.tally.rows,
        )
        made = Made(units, output, seconds if self.tally.calls > 1 else math.inf, set())
        if self._state_check is not None:
            made.paths = self._paths.take()
            self._recorder.pending.append(made)
            with self._storing():
                if self._stores and self._caller.is_batched:
                    output.convert(self._converter)
        return made

    def _pieces_of(self, made: Made) -> dict[int, Piece]:
        if self._is_rowwise:
            return {unit: Piece(made.output, at, at + 1) for at, unit in enumerate(made.units)}
        try:
            return {made.units[0]: Piece(made.output, 0, len(made.output))}
        except TypeError:  # Datasets says what is wrong with it
            raise callers.NoRowsError(made.output.values) from None

    def _settle(self, *, shares_all: bool = False) -> Inputs:
        assert self._state_check is not None
        marks = CountLines(self._state_check.objects, self.tally.calls)
        return self._recorder.settle(marks, shares_all=shares_all)

    def _write(self, own: Inputs) -> None:
        with self._storing():
            if self._stores and self._recorder.pending:
                self._recorder.write(own)
        self._recorder.pending.clear()

    def _flush(self, *, discards: bool = True) -> None:
        """Check that the calls since the last time have changed nothing, and store them."""
        began = time.thread_time()
        with self._aside(discards=discards):
            assert self._state_check is not None
            self._state_check.check({self.tally.calls, self.tally.rows})
            self._write(self._settle())
        self._pace.note(time.thread_time() - began)

    def _agrees(self, made: Made) -> bool:
        """If the call's units are stored, whether it has given the same again."""
        try:
            made.output.convert(self._converter)
        except UnstorableError:
            return False
        for unit, piece in self._pieces_of(made).items():
            stored = next(self._matches.pieces(unit, unit + 1))[0]
            if not piece.is_close_to(stored, is_loose=self._is_rowwise and self._plan.is_loose):
                return False
        return True

    def _judge(self, made: Made) -> None:
        """Take a call that was made as a check. If it has passed, what is stored stands for it."""
        self._matches.forget_readers_of(made.paths)
        if not all(map(self._matches.has, made.units)):
            self.tally.reason = "a file that its first call read has changed"
            self._matches.forget()
        elif self._agrees(made):
            self._recorder.pending.remove(made)
            return
        else:
            self.tally.reason = "a call that was made again gave another result"
            self._matches.forget(removes=True)
        self._ready |= self._pieces_of(made)

    def _check(self) -> None:
        """The clock, `uuid4` and the network cannot be observed, so one call is made again."""
        count = _FEW if self._is_rowwise else 1
        if len(self._matches) <= count + len(self._ready):
            self._matches.forget()
            return
        made = self._call(self._matches.cheapest(min(count, self._keys.batch_size)))
        with self._aside():
            assert self._state_check is not None
            self._ready |= self._pieces_of(made)
            numbers = {self.tally.calls, self.tally.rows}
            if self.tally.calls > 1:
                self._state_check.check(numbers)
            elif self._state_check.after_first_call(numbers).has_loaded:
                raise StateChangedError("a call that changed nothing before has done so now")
            own = self._settle()
            for unit in made.units:
                del self._ready[unit]
            self._judge(made)
            self._write(own)

    def _make_first_call(self, table: Any) -> None:
        """It may load a model. The calls after it are then stored under what it has loaded."""
        count = self._keys.batch_size if self._is_rowwise else 1
        count = min(count, _FEW) if self._matches.has_other_states else count
        self._matches.forget()
        units = list(range(min(count, self._keys.count)))
        made = self._call(units, self._table_of(units, 0, table))
        self._ready |= self._pieces_of(made)
        is_checked = True
        with self._aside():
            state_check = self._state_check
            assert state_check is not None
            if state := state_check.after_first_call({self.tally.calls, self.tally.rows}).state:
                self._recorder.state = state
                made.output.layout = made.output.layout._replace(is_first=not self._is_rowwise)
                self._recorder.share(Named(state_check.objects))
                self._search()
                is_checked = self._judge_first(made)
            self._write(self._settle(shares_all=not state_check.is_readable and bool(state)))
        if not is_checked and self._state_check is not None:
            self._check()

    def _judge_first(self, made: Made) -> bool:
        if not all(map(self._matches.has, made.units)):
            return False
        made.paths, paths = set(), made.paths  # what it has loaded from them is in the state
        self._judge(made)
        made.paths = paths
        return True

    def _table_of(self, units: list[int], position: int, table: Any) -> Any:
        """Return these units' rows if `table`, which starts at `position`, has them in a row."""
        start = self._keys.positions_of(units[0]).start - position
        stop = self._keys.positions_of(units[-1]).stop - position
        is_within = units[-1] - units[0] < len(units) and stop <= table.num_rows
        if not is_within:
            return None
        return table if stop - start == table.num_rows else table.slice(start, stop - start)

    def _compute(self, unit: int, position: int, table: Any) -> None:
        units = [unit]
        if self._is_rowwise:
            size = self._keys.batch_size
            found = self._matches.missing(unit, size + len(self._ready))
            units = [each for each in found if each not in self._ready][:size]
        made = self._call(units, self._table_of(units, position, table))
        self._ready |= self._pieces_of(made)
        if self._state_check is not None and self._stores and self._pace.is_due(made.seconds):
            self._flush()
        elif not self._stores:
            del self._recorder.pending[:-1]

    def _gather(self, position: int, table: Any) -> list[Piece]:
        if self._state_check is not None and not self.tally.calls:
            if len(self._matches):
                self._check()
            if not self.tally.calls:
                self._make_first_call(table)
        size = self._keys.unit_size
        unit, last = position // size, -(-(position + table.num_rows) // size)
        pieces: list[Piece] = []
        while unit < last:
            if (piece := self._ready.pop(unit, None)) is not None:
                if pieces and pieces[-1].output is piece.output and pieces[-1].stop == piece.start:
                    piece = piece._replace(start=pieces.pop().start)
                pieces.append(piece)
                unit += 1
            elif not self._matches.has(unit):
                self._compute(unit, position, table)
            elif self._recorder.pending:
                self._flush()
            else:
                first = unit
                for piece, unit in self._matches.pieces(first, last):  # noqa: B007
                    pieces.append(piece)
                self.tally.reused += min(unit * size, self._keys.rows) - first * size
        return pieces

    def _step(self, row: Any, indices: Any) -> Any:
        """Datasets calls this in place of the transform."""
        first = indices[0] if self._caller.writes_batches else indices
        try:
            pieces = self._gather(first - self._job.get("offset", 0), row.pa_table)
        except callers.NoRowsError as error:
            self._give_up("it returns no rows", discards=True)
            return error.result
        if isinstance(self._caller, callers.FilterCaller):
            verdicts = [x for each in pieces for x in each.output.column(callers.KEEP, *each[1:])]
            for name in list(row.data):
                del row[name]
            return self._caller.indices(verdicts, indices)
        return self._deliver(pieces, row)

    def _close(self) -> None:
        """A call that has raised may have changed things, which is no fault of earlier ones."""
        if self._recorder.pending:
            self._flush(discards=False)
        self._recorder.close()
        self._matches.close()

    def run(self, map_shard: Callable[..., Any]) -> Iterator[Any]:
        """Yield what `Dataset._map_single` does."""
        shard = self._job["shard"]
        plain = shard if shard.format["type"] is None else shard.with_format(None)
        job = {**self._job, "shard": plain, "function": self._step, "fn_kwargs": None}
        job |= {"with_indices": True, "with_rank": False}
        job |= {"input_columns": None, "remove_columns": None}
        with self._paths, contextlib.ExitStack() as ending:
            with self._aside():
                ending.enter_context(temporary_files.noting(self._job.get("cache_file_name")))
                if self._plan.folder is not None:
                    self._begin()
            ending.callback(self._close)
            for rank, is_done, content in map_shard(**job):
                if is_done:
                    if self._recorder.pending:
                        self._flush()
                    if self.tally.reused:
                        self._collector.found.append(Findings(self._matches.inputs))
                    ending.close()
                yield rank, is_done, shard if content is plain else content
