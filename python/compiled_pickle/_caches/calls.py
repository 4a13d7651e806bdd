"""One call of a cache, from looking for its result to recording a new one.

A run's inputs are known only once it has ended. So it writes under a random key, and its result is
then renamed to a digest of the transform's key and of those inputs. A key never names two results,
whatever jobs share the cache.
"""

import contextlib
import contextvars
import dataclasses
import os
from collections.abc import Collection, Iterator
from types import CodeType
from typing import TYPE_CHECKING, Any

from .. import _messages, _patching, _settings
from .._fingerprint.unreadable import is_refusal
from .._inputs.patches import patch_fault
from . import misses, process_groups, ranks, records
from .keys import random_key
from .lookup import UNOBSERVED, Hit, Lookup, Miss
from .records import Record
from .state import effects
from .state.comparison import Comparison, Outcome
from .state.readings import Digests, Reading
from .transforms import Cache, Readings, Transform

if TYPE_CHECKING:
    from .observation import Observation

#: The calls that are open in this process, and those that enclose the present code.
_open: list["Call"] = []
_enclosing: contextvars.ContextVar[tuple["Call", ...]] = contextvars.ContextVar("calls", default=())
#: The "restored" messages already printed. A function cache prints each only once.
_reported: set[str] = set()


def can_observe() -> bool:
    return _settings.current.observe and _patching.is_on("outside_inputs") and os.name == "posix"


class Call:
    """A context manager that takes one call through `find`, `begin`, `end` and `record`.

    An error of ours is kept in `fault`: the transform then runs, and its result is not reused.
    `owner` is what the user called, which `depends_on` may decorate. Raises FingerprintError if the
    transform has no key.
    """

    #: Whether the run may store and reuse single calls of the transform.
    reuses_rows = False

    def __init__(self, transform: Transform, cache: Cache, owner: Any = None) -> None:
        self.transform, self.cache, self._owner = transform, cache, owner
        self.fault: str | None = None
        #: Why the run that has ended must be made every time.
        self.refusal = ""
        self.found: Hit | Miss = Miss()
        self.observation: Observation | None = None
        self.has_begun = self.is_overlapped = False
        #: Whether any worker's copy of the transform has changed.
        self.has_changed_workers = False
        self._comparison: Comparison | None = None
        self._report: misses.MissReport | None = None
        #: The records that `end` has prepared, by the key that each is to be found under.
        self._records: dict[str, Record] = {}
        self._running = contextlib.ExitStack()
        self._handoff: ranks.RankHandoff | None = None
        self._is_prepared = False
        #: Whether the transform's first call has yet to end. See `call_ended`.
        self.watches_first_call = False
        self._read()

    def __enter__(self) -> "Call":
        for other in _open:
            if other not in _enclosing.get():
                other.is_overlapped = self.is_overlapped = True
        _open.append(self)
        _enclosing.set((*_enclosing.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _enclosing.set(tuple(each for each in _enclosing.get() if each is not self))
        with contextlib.suppress(ValueError):  # this is a fork
            _open.remove(self)
        self._running.close()
        if self.has_begun and self.observation is not None:
            with self.guarded():
                self.observation.abandon()

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            is_refusal(error, False)  # raises it again if it came from a signal handler
            if isinstance(error, Warning):  # the user has made it an error
                raise
            self.fault = self.fault or f"{type(error).__name__}: {error}"

    def _read(self) -> None:
        earlier = getattr(self, "readings", None)
        self.readings = Readings.of(self.transform, earlier.whole.walk.digests if earlier else {})
        self._observe(self.readings.whole.objects, self.readings.whole.all_objects())

    def _observe(self, keyed: list[Any], reached: list[Any], *, is_plain: bool = False) -> None:
        if _settings.current.observe:
            self.fault = self.fault or patch_fault()
        if can_observe():
            from .observation import Observation

            code = getattr(misses.function_of(self.transform.function), "__code__", None)
            file = code.co_filename if isinstance(code, CodeType) else None
            with self.guarded():
                self.observation = Observation(
                    self.cache, file, [self._owner, *keyed], reached, is_plain
                )

    def key_of(self, reading: Reading) -> str:
        return self.cache.key(self.transform.input, reading.digest)

    @property
    def key(self) -> str:
        """The key of the transform on its input."""
        return self.key_of(self.readings.uncounted)

    @property
    def hit(self) -> Hit | None:
        return self.found if isinstance(self.found, Hit) else None

    @property
    def lookup(self) -> Lookup:
        return Lookup(self.transform, self.cache, self.observation, self.is_overlapped)

    def _search(self) -> Hit | Miss:
        miss = Miss()
        for reading in self.readings:
            if isinstance(found := self.lookup.under(self.key_of(reading), reading), Hit):
                return found
            miss = miss if any(miss) else found
        return miss

    def shared_key(self) -> str:
        """Return a key that is the same on each rank of a job."""
        reading = self.readings.uncounted
        return self.key_of(reading.again(reading.walk.digests, across_ranks=reading.names()))

    def _reading_for(self, record: Record) -> Reading | None:
        has_data = record.effects and effects.Effects(*record.effects).data
        return self.readings.whole if has_data else self.readings.uncounted

    def _follow_first_rank(self) -> bool:
        self._handoff = ranks.RankHandoff(self.cache, self.shared_key())
        path = self._handoff.earlier_record()
        if path and (record := records.load(path)) and self.cache.has_result(record.key):
            # This rank's state has a digest of its own, which no record has.
            record.effects = record.effects and [None, *record.effects[1:]]
            self.found = self.lookup.accept(record, path, self._reading_for(record))
        if self.hit:
            self._handoff = None
        return self.hit is not None

    def find(self, *, may_load: bool = True) -> str | None:
        """Return the key of a stored result, after restoring what its run changed, or None. With
        `may_load`, a miss loads what earlier hits left unloaded, and then looks again."""
        if self.cache.folder is None or self.fault is not None:
            return None
        with self.guarded():
            is_shared = not self.cache.varies_arguments and process_groups.is_running()
            if not (is_shared and self._follow_first_rank()):
                while self.fault is None:
                    self.found = self._search()
                    if self.hit or not (may_load and self._load_skipped()):
                        break
            if self.hit and self._handoff is not None:
                self._handoff.publish(self.hit.path)
        return self.hit.record.key if self.hit else None

    @property
    def is_alone(self) -> bool:
        return _open == [self]

    def provisional_key(self) -> str:
        """Return a key for the run to write under. Without an observation it is also the final one,
        as Windows cannot rename a file that is mapped."""
        if self.observation is None and self.fault is None:
            key = self.cache.key(
                self.key_of(self.readings.whole), self.transform.workers, "unobserved"
            )
            if not self.cache.has_result(key):
                return key
        return random_key(self.cache.key_length)

    def _load_skipped(self) -> bool:
        """Load what earlier hits left unloaded. Return whether there was any, as keys may
        change."""
        if not (unloaded := self.readings.whole.unloaded()):
            return False
        effects.load_skipped(unloaded)
        self._read()
        return True

    def undo_hit(self) -> None:
        if (hit := self.hit) is not None:
            self.found = Miss()
            if hit.restoration is not None:
                hit.restoration.undo()

    def report_restored(self) -> None:
        """Say which variables a hit restored, once the cache has returned the stored result."""
        if self.hit and self.hit.restored:
            restored = _messages.listed(self.hit.restored)
            line = f"{self.transform.name} hit the cache; restored {restored}"
            if line not in _reported:
                _messages.tell(line)
            if self.cache.varies_arguments:
                _reported.add(line)

    def prepare(self, *, defer_new_input: bool = False) -> None:
        """Get ready to run after a miss, and say why it missed. With `defer_new_input`, the message
        that only the input has changed waits for `report_new_input`."""
        if self._is_prepared:
            return
        self._is_prepared = True
        self.undo_hit()
        with self.guarded():
            while self._load_skipped():
                pass
        assert isinstance(self.found, Miss)
        self._explain(self.found)
        if not defer_new_input:
            self.report_new_input()

    def report_new_input(self) -> None:
        if self._report is not None and self._report.new_input_message:
            _messages.tell(self._report.new_input_message)
            self._report.new_input_message = None

    def _explain(self, miss: Miss) -> None:
        self._report = misses.MissReport(self.transform, self.cache, self.readings.uncounted)
        self._report.explain(miss, self.key)

    def begin(self) -> None:
        """Start observing, just before the transform runs."""
        if self.has_begun:
            return
        self.prepare()
        self.has_begun = True
        self._begin_comparing()
        if self.observation is not None:
            with self.guarded():
                self._running.enter_context(self.observation.watching())

    def _begin_comparing(self) -> None:
        if self.cache.folder is not None:
            with self.guarded():
                readings = self.readings
                self._comparison = Comparison(
                    readings.whole, readings.counts, self.transform.uses_of
                )
                self._running.callback(self._comparison.close)
                self._views = {each: self._views_of(each) for each in readings}
                self.watches_first_call = True

    def _views_of(self, reading: Reading) -> list[Reading]:
        """Return the reading, and the variants of it under which a later process may look."""
        digests, found = reading.walk.digests, [reading]
        if reading.walk.met_emptied:  # where that load was skipped, nothing shows the emptying
            found.append(reading.again(digests, keeps_emptied=True))
        if self._report and self._report.patterns:
            found.append(
                reading.again(digests, ignore=(*reading.view.ignore, *self._report.patterns))
            )
        return found

    def call_ended(self) -> Digests:
        """After the first call, return the digests of the weights that it has loaded."""
        if self.watches_first_call and self._comparison is not None:
            self.watches_first_call = False
            with self.guarded():
                return self._comparison.first_call_ended()
        return {}

    def end(self, numbers: Collection[int], key: str | None = None) -> str:
        """Stop observing, and return the key to store the result under.

        `numbers` are the run's counts of calls and of rows. Pass `key` if the result cannot be
        renamed.
        """
        self._running.close()
        with self.guarded():
            record = Record("", UNOBSERVED)
            if self.observation is not None:
                record = self.observation.settle(min(numbers))
                self.fault = self.fault or self.observation.fault
            self._plan_records(record, numbers, key)
        if self.fault is None:
            return next(iter(self._records.values())).key
        self._records.clear()
        return key or random_key(self.cache.key_length)

    def _result_key(self, key: str, *more: object) -> str:
        return self.cache.key(key, self.observation.summary if self.observation else None, *more)

    def _plan_records(self, record: Record, numbers: Collection[int], key: str | None) -> None:
        if self._comparison is None:
            record.key = key or self._result_key(self.key)
            self._records[self.key] = record
            return
        variables = self.observation.library_variables if self.observation else ()
        outcome, after = self._comparison.finish(numbers, self._result_key(self.key), variables)
        if outcome.data and self.is_overlapped:
            outcome = Outcome([f"{_messages.listed(outcome.names)} while other calls run"])
        before = self.readings.whole if outcome.data else self.readings.uncounted
        if outcome.others:
            record.key = key or self._result_key(self.key, after.digest)
            record.refusal = self.refusal = f"it changes {_messages.listed(outcome.others)}"
            self._records[self.key] = record
        else:
            if outcome.data or outcome.loaded or self.has_changed_workers:
                record.workers = self.transform.workers
            record.key = key or self._result_key(self.key_of(before), record.workers)
            self._plan_hits(record, outcome, before, after)
        if self._report is not None:
            self._report.note_after(after, self.found, has_loaded=bool(outcome.loaded))

    def _plan_hits(self, record: Record, outcome: Outcome, before: Reading, whole: Reading) -> None:
        assert self._comparison is not None
        digests = self._comparison.digests
        parts = {name: snapshot.reading for name, snapshot in self._comparison.snapshots.items()}
        for view in self._views[before]:
            after = whole if view is self.readings.whole else view.again(digests)
            try:
                written, data = effects.write(outcome, parts | {"": view}, after)
            except KeyError:  # a pattern that was offered leaves out what the run changes
                if view is before:
                    raise
                continue
            entry = dataclasses.replace(record, effects=[*written], data=data)
            entry.patterns = sorted({*view.view.ignore} - {*before.view.ignore})
            self._records.setdefault(self.key_of(view), entry)
        if outcome.can_repeat and (outcome.loaded or outcome.data):
            inputs = self.observation.without_draws() if self.observation else b""
            after = self.readings.uncounted.again(digests)
            self._records.setdefault(self.key_of(after), dataclasses.replace(record, inputs=inputs))

    def record(self, **fields: Any) -> None:
        """Write the run's records, once its result is stored under the key that `end` returned."""
        name, paths = self.transform.name, []
        if self.cache.folder is None:
            return
        try:
            for key, record in self._records.items() if self.fault is None else ():
                folder = records.folder_of(self.cache.folder, key)
                paths.append(folder / f"{record.key}{records.RESULT}")
                records.save(dataclasses.replace(record, **fields), paths[-1])
                if records.remove_oldest(folder):
                    _messages.say(
                        f"{name} has results for more than {records.MAX_RECORDS} states of its "
                        "outside inputs, so the oldest will no longer be found"
                    )
        except OSError as error:
            self.fault = f"its record cannot be written ({error.strerror}: {paths[-1].parent})"
        if self.fault is not None:
            _messages.say(f"the result of {name} will not be reused: {self.fault}")
        elif self._handoff is not None:
            with self.guarded():
                self._handoff.publish(paths[0])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)
