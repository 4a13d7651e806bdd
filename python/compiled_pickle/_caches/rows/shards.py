"""Runs one shard of a `map` or `filter`: it reuses the calls that are stored, and makes the rest.

Datasets keeps its own loop and writer. It is given a function that gets rows undecoded.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._fingerprint.unreadable import is_refusal
from ..._inputs.collectors import Collector
from ..._inputs.count_files import CountLines
from ..._inputs.findings import Findings
from ..._inputs.static_inputs import StaticInputs
from ..state.readings import Digests
from ..transforms import Transform
from . import callers, temporary_files
from .blocks import OwnInputs
from .columns import Converter, UnstorableError
from .deliveries import BatchDelivery, RowDelivery, RowwiseDelivery, replace_columns
from .keys import Keys
from .makers import Made, Maker, paths_of
from .matches import Matches
from .outputs import NO_ROW, Piece
from .paces import Credit, Pace
from .paths import Paths
from .reads import Rows
from .recorders import Recorder
from .state_checks import StateChangedError, StateCheck

if TYPE_CHECKING:
    from .plans import Plan

#: Under `@rowwise`, the rows that are computed again as a check.
_FEW = 2
_NO_ROWS = "it returns no rows"
#: How long a step of Datasets' loop should take, where we choose its size.
_STEP_SECONDS = 0.1


class Shard:
    """`job` holds the arguments of `Dataset._map_single`."""

    def __init__(
        self,
        plan: "Plan",
        job: Mapping[str, Any],
        collector: Collector,
        after_first_call: Callable[[], Digests],
    ) -> None:
        self._plan, self._job, self._collector = plan, job, collector
        self._caller = caller = (
            callers.FilterCaller(job, checks_length=plan.is_rowwise)
            if plan.verb == "filter"
            else callers.MapCaller(job)
        )
        self._keys = Keys(job, caller, is_rowwise=plan.is_rowwise and caller.is_batched)
        self._converter = Converter({k: job[k] for k in job.keys() & {"on_mixed_types"}})
        of_batches = RowwiseDelivery if self._keys.is_rowwise else BatchDelivery
        delivery = of_batches if job.get("batched") else RowDelivery
        self._deliver = delivery(job, caller, self._converter)
        self._matches = Matches(self._keys, caller.removed, plan.anchors)
        self._paths = Paths(collector.watch.start.folder)
        self._pace, self._credit = Pace(), Credit()
        self._maker = Maker(job["shard"], caller, self._keys, self._paths, after_first_call)
        self._recorder = Recorder(plan, collector, self._maker, self._keys, self._converter)
        #: None once no call can be stored or reused.
        self._state_check: StateCheck | None = None
        #: The number of calls that had been made at the last check of everything.
        self._checked = 0
        self._stores = plan.stores
        #: The units that were computed ahead of their turn.
        self._ready: dict[int, Piece] = {}
        self.tally = self._maker.tally

    def _give_up(self, reason: str, *, discards: bool) -> None:
        self.tally.reason = self.tally.reason or reason
        self._state_check, self._stores = None, False
        self._maker.pending.clear()
        self._matches.forget()
        if discards:
            self._recorder.discard()

    @contextlib.contextmanager
    def _aside(self, *, discards: bool = True) -> Iterator[None]:
        """For our own work, which the run does not depend on and must not fail for."""
        self._maker.seal()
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
        self._matches = Matches(self._keys, self._caller.removed, self._plan.anchors)
        if self._plan.loads:
            self._matches.search(Path(str(self._plan.folder)), self._recorder.state, self._plan.run)
        # If no call is reused, the caller's own comparison after the run is soon enough.
        if self._plan.has_workers or len(self._matches) or self._matches.has_other_states:
            assert self._state_check is not None
            self._state_check.read_weights()

    def _begin(self) -> None:
        caller = self._caller
        formatter = self._job["shard"].format["format_kwargs"].get("transform")
        arguments = {"fn_kwargs": caller.keywords, "format": formatter}
        transform = Transform("", caller.function, arguments, caller.keywords, "", lambda _: None)
        self._state_check = StateCheck(transform, self._collector.watch.library_variables)
        self._search()

    def _call(self, units: list[int], at_hand: Rows | None = None) -> Made:
        """Make one call, and add its units to those that are ready."""
        made = self._maker.call(units, at_hand)
        self._ready |= self._pieces_of(made)
        if made.output is NO_ROW:
            self._give_up(_NO_ROWS, discards=True)
        elif self._stores and self._caller.is_batched:  # before the next call can change it
            with self._storing():
                made.output.convert(self._converter)
        return made

    def _pieces_of(self, made: Made) -> dict[int, Piece]:
        if self._keys.is_one_to_one:
            return {unit: Piece(made.output, at, at + 1) for at, unit in enumerate(made.units)}
        try:
            return {made.units[0]: Piece(made.output, 0, len(made.output))}
        except TypeError:  # Datasets says what is wrong with it
            raise callers.NoRowsError(made.output.values) from None

    def _settle(self, *, shares_all: bool = False) -> OwnInputs:
        assert self._state_check is not None
        marks = CountLines(self._state_check.objects, self.tally.calls)
        return self._recorder.settle(marks, shares_all=shares_all)

    def _write(self, own: OwnInputs) -> None:
        with self._storing():
            if self._stores and self._maker.pending:
                self._recorder.write(own)
        self._maker.pending.clear()

    def _flush(self, *, discards: bool = True) -> None:
        """Check that the calls since the last time have changed nothing, and store them."""
        if self._state_check is None or not self._maker.pending:
            return
        with self._pace.timing(self.tally.seconds), self._aside(discards=discards):
            self._state_check.check(self.tally.counts)
            self._write(self._settle())

    def _flush_all(self) -> None:
        """Like `_flush`, but with a check of everything."""
        if self._state_check is not None and self._checked < self.tally.calls:
            with self._credit.timing(), self._aside():
                self._state_check.check_all(self.tally.counts)
                if self._maker.pending:
                    self._write(self._settle())
        self._checked = self.tally.calls

    def _agrees(self, made: Made) -> bool:
        """If the call's units are stored, whether it has given the same again."""
        try:
            made.output.convert(self._converter)
        except UnstorableError:
            return False
        is_loose = self._keys.is_rowwise and self._plan.is_loose
        for unit, piece in self._pieces_of(made).items():
            stored = next(self._matches.pieces(unit, unit + 1))[0]
            given = self._maker.table_of(list(self._keys.positions_of(unit)))
            if not piece.is_close_to(stored, given, is_loose=is_loose):
                return False
        return True

    def _judge(self, made: Made) -> None:
        """Take a call that was made as a check. If it has passed, what is stored stands for it."""
        self._matches.forget_readers_of(paths_of([made]))
        if not all(map(self._matches.has, made.units)):
            self.tally.reason = "a file that its first call read has changed"
            self._matches.forget()
        elif self._agrees(made):
            self._maker.pending.remove(made)
            return
        else:
            self.tally.reason = "a call that was made again gave another result"
            self._matches.forget(removes=True)
        self._ready |= self._pieces_of(made)

    def _check(self) -> None:
        """The clock, `uuid4` and the network cannot be observed, so one call is made again."""
        count = _FEW if self._keys.is_rowwise else 1
        if len(self._matches) <= count + len(self._ready):
            self._matches.forget()
            return
        made = self._call(self._matches.cheapest(min(count, self._keys.batch_size)))
        if self._state_check is None:
            return
        with self._aside():
            numbers = self.tally.counts
            if self.tally.calls > 1:
                self._state_check.check(numbers)
            elif self._state_check.after_first_call(numbers, self._maker.loaded).has_loaded:
                raise StateChangedError("a call that changed nothing before has done so now")
            own = self._settle()
            for unit in made.units:
                del self._ready[unit]
            self._judge(made)
            self._write(own)

    def _make_first_call(self) -> None:
        """It may load a model. The calls after it are then stored under what it has loaded."""
        count = self._keys.batch_size if self._keys.is_rowwise else 1
        count = min(count, _FEW) if self._matches.has_other_states else count
        self._matches.forget()
        units = list(range(min(count, self._keys.count)))
        made = self._call(units)
        is_checked, state_check = True, self._state_check
        if state_check is None:
            return
        with self._pace.timing(self.tally.seconds), self._aside():
            if state := state_check.after_first_call(self.tally.counts, self._maker.loaded).state:
                self._recorder.state = state
                made.output.layout = made.output.layout._replace(is_first=not self._keys.is_rowwise)
                self._recorder.share(StaticInputs(state_check.objects))
                self._search()
                is_checked = self._judge_first(made)
            self._write(self._settle(shares_all=not state_check.is_readable and bool(state)))
        if not is_checked and self._state_check is not None:
            self._check()

    def _judge_first(self, made: Made) -> bool:
        if not all(map(self._matches.has, made.units)):
            return False
        made.paths, paths = [()], made.paths  # what it has loaded from them is in the state
        self._judge(made)
        made.paths = paths
        return True

    def _start(self) -> None:
        """Make the calls that come before all others: a check, or else the first."""
        if self._state_check is not None and not self.tally.calls:
            if len(self._matches):
                self._check()
            if not self.tally.calls:
                self._make_first_call()

    def _compute_batch(self, unit: int, rows: Rows) -> None:
        """Under `@rowwise`, later rows that are missing fill the batch."""
        units, size = [unit], self._keys.batch_size
        if self._keys.is_rowwise:
            found = self._matches.missing(unit, size + len(self._ready))
            units = [each for each in found if each not in self._ready][:size]
        self._flush_if_due(self._call(units, rows))

    def _compute_rows(self, first: int, rows: Rows) -> list[Piece]:
        """Compute from `first` on, for as long as rows are missing and no write is due."""
        stop = min([rows.stop, *(each for each in self._ready if each > first)])
        positions = range(first, self._matches.next_match(first, stop))
        pieces = self._maker.call_rows(
            positions, rows, self._pace.due if self._stores else math.inf
        )
        if pieces[-1].output is NO_ROW and self._state_check is not None:
            self._give_up(_NO_ROWS, discards=True)
        elif self._maker.last is not None:
            self._flush_if_due(self._maker.last)
        return pieces

    def _flush_if_due(self, last: Made) -> None:
        if self._stores and time.monotonic() + last.seconds[-1] >= self._pace.due:
            self._flush()

    def _flush_before_reusing(self, unit: int) -> None:
        """Where new and stored calls alternate, making the stored ones again may be quicker."""
        end = next(iter(self._matches.missing(unit, 1)), self._keys.count)
        seconds_a_unit = self.tally.seconds / self.tally.rows * self._keys.unit_size
        if self._credit.affords((end - unit) * seconds_a_unit):
            self._flush_all()
        else:
            self._matches.drop(unit, end)

    def _gather(self, rows: Rows) -> list[Piece]:
        """Return the results for one step's rows, in order."""
        self._start()
        size = self._keys.unit_size
        unit, last = rows.start // size, -(-rows.stop // size)
        pieces: list[Piece] = []
        while unit < last:
            if (piece := self._ready.pop(unit, None)) is not None:
                if pieces and pieces[-1].output is piece.output and pieces[-1].stop == piece.start:
                    piece = Piece(piece.output, pieces.pop().start, piece.stop)
                pieces.append(piece)
                unit += 1
            elif not self._matches.has(unit) and self._caller.is_batched:
                self._compute_batch(unit, rows)
            elif not self._matches.has(unit):
                pieces += (new := self._compute_rows(unit, rows))
                unit += sum(each.stop - each.start for each in new)
            elif self._checked < self.tally.calls:
                self._flush_before_reusing(unit)
            else:
                first = unit
                for piece, unit in self._matches.pieces(first, last):  # noqa: B007
                    pieces.append(piece)
                self.tally.reused += min(unit * size, self._keys.rows) - first * size
        self._maker.close_outputs()
        if not self._stores:  # the last call stays, so that the state is checked after it
            del self._maker.pending[:-1]
        return pieces

    def _step(self, batch: Any, indices: list[int]) -> Any:
        """Datasets calls this in place of the transform."""
        start = indices[0] - self._job.get("offset", 0)
        try:
            pieces = self._gather(Rows(batch.pa_table, start, self._caller.formatter))
        except callers.NoRowsError as error:
            self._give_up(_NO_ROWS, discards=True)
            return error.result
        if isinstance(self._caller, callers.FilterCaller):
            verdicts = [x for each in pieces for x in each.output.column(callers.KEEP, *each[1:])]
            replace_columns(batch, {})
            return self._caller.indices(verdicts, indices)
        return self._deliver(pieces, batch, is_last=start + len(indices) == self._keys.rows)

    def _seconds_a_row(self) -> float:
        """Estimate it from the stored calls, or from the second call, as the first may load."""
        self._start()
        if reused := len(self._matches):
            return self._matches.least_seconds() * (1 - reused / self._keys.count)
        seconds = 0.0
        for unit in range(min(2, self._keys.count)):
            if unit not in self._ready:
                before = self.tally.seconds
                (self._ready[unit],) = self._compute_rows(unit, self._maker.rows_at(unit))
                seconds = self.tally.seconds - before
        return seconds

    def _job_for_datasets(self, plain: Any) -> dict[str, Any]:
        job = {**self._job, "shard": plain, "function": self._step, "fn_kwargs": None}
        job |= {"with_indices": True, "with_rank": False}
        job |= {"input_columns": None, "remove_columns": None}
        if not isinstance(self._deliver, RowDelivery):
            return job
        try:
            size = self._deliver.step_size(_STEP_SECONDS / max(self._seconds_a_row(), 1e-9))
        except callers.NoRowsError as error:
            result = error.result
            return job | {"function": lambda *_: result}
        job |= dict.fromkeys(job.keys() & {"try_original_type"}, True)
        return job | {"batched": True, "batch_size": size, "drop_last_batch": False}

    def _close(self) -> None:
        """A call that has raised may have changed things, which is no fault of earlier ones."""
        self._flush(discards=False)
        self._recorder.close()
        self._matches.close()

    def run(self, map_shard: Callable[..., Any]) -> Iterator[Any]:
        """Yield what `Dataset._map_single` does."""
        shard = self._job["shard"]
        plain = shard if shard.format["type"] is None else shard.with_format(None)
        with self._paths, contextlib.ExitStack() as ending:
            with self._aside():
                ending.enter_context(temporary_files.noting(self._job.get("cache_file_name")))
                if self._plan.folder is not None:
                    self._begin()
            ending.callback(self._close)
            for rank, is_done, content in map_shard(**self._job_for_datasets(plain)):
                if is_done:
                    self._flush_all()
                    if self.tally.reused:
                        self._collector.found.append(Findings(self._matches.inputs))
                    ending.close()
                yield rank, is_done, shard if content is plain else content
