"""One call of a cache, from looking for a result whose record holds to recording a new one.

A result's key is the transform's own if the run read nothing outside, and otherwise a digest of
that and of the inputs. So a key never names two results, whatever jobs share the cache. The inputs
are known only once the run has ended, so it writes under a random key and is then renamed.
"""

import contextlib
import dataclasses
import os
import secrets
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ... import _outside, _settings
from ..._fingerprint.unreadable import is_refusal
from ..._torch import ambient
from . import (
    carried,
    digests,
    draws,
    findings,
    inputs,
    limits,
    moves,
    outputs,
    random_state,
    reasons,
    records,
    repeats,
    shards,
)
from .carried import Carried
from .digests import NO_STAMP, digest
from .findings import Findings
from .inputs import Changes, Ignored, Inputs
from .named import Named
from .records import Record
from .watch import Start, Watch

_LOADED = "loaded"
_ENOUGH_CHANGES = reasons.MAX_NAMED + 1


#: The runs that are under way. What a cache call within one depends on, it depends on too.
_under_way: list["Observation"] = []


class _Match(NamedTuple):
    record: Record
    inputs: Inputs  # as they are named now
    changes: list[reasons.Change]
    is_exact: bool


def _nearest(matches: Iterable[_Match]) -> _Match | None:
    """The first that holds exactly, or else the first with the fewest changes that count."""
    best = None
    for match in matches:
        if match.is_exact:
            return match
        if best is None or len(match.changes) < len(best.changes):
            best = match
    return best


class Observation:
    """
    Args:
        key: The transform's key, from its fingerprint.
        cache: The folder that holds the results, if they are stored.
        name: What to call the transform in a message.
        reached: The objects that its fingerprint read.
        passed: The inputs of the runs that filled the state which the key passed over.
        code_file: Where the transform is defined.
    """

    def __init__(
        self,
        key: str,
        cache: str | None,
        name: str,
        reached: Iterable[Any],
        passed: Iterable[Carried] = (),
        code_file: str | None = None,
    ) -> None:
        self.key, self.name = key, name
        self.folder = Path(cache, "compiled_pickle", f"inputs-{key}") if cache else None
        #: Why an earlier result was of no use, if `find` met one.
        self.reason: str | None = None
        #: What the result depends on, once it has been found or computed.
        self.inputs: Inputs = {}
        #: The same call under the key that it has when no earlier run is skipped. It goes first.
        self.due: Observation | None = None
        #: Says why the result of a key may not stand in for its run, if it may not.
        self.objection: Callable[[str], str | None] = lambda key: None
        #: Whether the cache's own key might be the same in another process.
        self.would_hit: Callable[[], bool] = lambda: True
        #: Returns the arguments that the cache's own key knows by their addresses, if it does.
        self.by_address: Callable[[], list[Any]] | None = None
        self._repeated: str | None = None
        #: That of the stored result which `find` chose.
        self.found_key: str | None = None
        self._found_moves: list[draws.Move] = []
        self._named = Named(())
        self._anchors = moves.anchors(cache, code_file)
        self._context: dict[str, str] = {}
        self._start = Start.now()
        self._environment: dict[str, str] = {}
        self._watch: Watch | None = None
        self._all_found: list[Findings] = []
        self._found_inputs: Inputs = {}
        self._fault: str | None = None
        self._shards = shards.Shards(self.folder) if self.folder else None
        self._modes: dict[str, str] = {}
        self._outdated: Inputs = {}
        self._moved: set[str] = set()
        #: Our own error must not become the program's. The run is then made, and not reused.
        self._error: Exception | None = None
        try:
            self._prepare(reached, passed)
        except Exception as error:
            is_refusal(error, False)  # raises it again if it came from a signal handler
            self._error = error

    def _prepare(self, reached: Iterable[Any], passed: Iterable[Carried]) -> None:
        self._named, self._modes = Named(reached), ambient.modes()
        self._context = self._named.context()
        self._add_modes()
        loaded = carried.check(passed, self._modes)
        inputs.merge(self.inputs, loaded.current)
        self._outdated = loaded.outdated
        if loaded.mark is not None:
            self._context[_LOADED] = loaded.mark

    def _add_modes(self) -> None:
        for mode, state in self._modes.items():
            patterns = [each for each in _settings.current.ignore if inputs.matcher(each)(mode)]
            if patterns:
                self.inputs[inputs.IGNORED + os.fsencode(patterns[0])] = digest(b"") + NO_STAMP
            else:
                self._context[mode] = state

    def _compare(self, record: Record, path: Path | None) -> _Match:
        current, may_replace = moves.follow(record.inputs, record.anchors, self._anchors)
        theirs, ours = record.context, self._context
        differing = {name for name in {*theirs, *ours} if theirs.get(name) != ours.get(name)}
        if _LOADED not in theirs and self._outdated and self._outdated.keys().isdisjoint(current):
            differing.discard(_LOADED)  # that run had no use for what has changed since
        checked = draws.without_draws(current) if record.key == self._repeated else current
        changes = Changes(checked, _ENOUGH_CHANGES)
        found = [reasons.of_input(key, current) for key in changes.counted]
        found += map(reasons.of_context, sorted(differing - {_LOADED} if found else differing))
        is_news = changes.restamped or current is not record.inputs
        if path and is_news and may_replace and not found:
            self._save(dataclasses.replace(record, anchors=self._anchors, inputs=current), path)
        if not found and changes.ignored:
            ignored = Ignored()
            current = {key: value for key, value in current.items() if not ignored(key)}
            current |= ignored.inputs()
        return _Match(record, current, found, is_exact=not found and not changes.ignored)

    def _matches(self, folder: Path, is_stored: Callable[[str], bool]) -> Iterator[_Match]:
        may_be_unrecorded, is_damaged = True, False
        for path in records.newest_first(folder, records.RESULT):
            record = records.load(path)
            is_damaged |= record is None
            may_be_unrecorded &= record is not None and bool(record.context)
            if record is not None and is_stored(record.key):
                yield self._compare(record, path)
        if is_damaged:
            self.reason = f"{self.name} misses the cache; a record in {folder} cannot be read"
        # This run read nothing outside, or was made by a release that kept no records.
        if may_be_unrecorded and is_stored(self.key):
            match = self._compare(Record(self.key, {}, self._anchors, {}), None)
            if not match.changes and (named := self._named.packages()):
                match = match._replace(inputs=named)
                self._save(Record(self.key, {}, self._anchors, named))
            yield match

    def find(self, is_stored: Callable[[str], bool]) -> str | None:
        """Return the key of a stored result whose inputs are unchanged."""
        if self.folder is None or self._error is not None:
            return None
        if self.due is not None and self.due.find(is_stored) is not None:
            self.found_key, self._found_inputs = self.due.found_key, self.due._found_inputs
            self._found_moves = self.due._found_moves
            return self.found_key
        try:
            self._repeated = self.by_address and repeats.result_of(self.key, self.by_address)
            best = _nearest(self._matches(self.folder, is_stored))
            drawn = draws.read_moves(self._moves_file(best.record.key)) if best else []
        except Exception as error:
            is_refusal(error, False)
            self.reason = f"{self.name} misses the cache; its inputs cannot be checked ({error!r})"
            return None
        if best is None:
            return None
        if best.changes:
            self.reason = reasons.line(self.name, best.changes)
            return None
        if objection := self.objection(best.record.key):
            self.reason = objection
            return None
        self.reason, self.found_key = None, best.record.key
        self._found_inputs, self._found_moves = best.inputs, drawn
        self._pass_up(best.inputs)
        return best.record.key

    def last_key(self) -> str:
        """Return the key of the latest run, whether or not its inputs have changed."""
        paths = records.newest_first(self.folder, records.RESULT) if self.folder else []
        latest = records.load(paths[0]) if paths else None
        return latest.key if latest else self.key

    def _pass_up(self, found: Inputs) -> None:
        for outer in list(_under_way):
            if outer is not self:
                nested = inputs.rebased(found, self._start.folder, outer._start.folder)
                outer._all_found.append(Findings(dict(draws.without_draws(nested))))

    def new_key(self) -> str:
        """Return a key for the run to write under until its inputs are known."""
        return secrets.token_hex(len(self.key) // 2)

    @property
    def start(self) -> Start:
        return self._start

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Observe this process. It may be entered once for each part of the run."""
        if self._watch is None:
            self._start, self._environment = Start.now(), dict(os.environ)
            self._watch = Watch(self._start)
            if self._error is not None:
                self._watch.fail(self._error)
            try:
                inputs.merge(self.inputs, self._named.tell(self._watch))
            except Warning:  # the user has made it an error
                raise
            except Exception as error:
                self._watch.fail(error)
            self._pass_up(self.inputs)
        _under_way.append(self)
        try:
            self._watch.turn_on()
            yield
        finally:
            self._watch.turn_off()
            with contextlib.suppress(ValueError):  # this is a fork
                _under_way.remove(self)

    def add(self, found: Findings) -> None:
        """Take what a worker found."""
        self._all_found.append(found)
        for outer in list(_under_way):
            if outer is not self and outer._start.folder == self._start.folder:
                outer._all_found.append(found)

    def _combine(self, all_found: list[Findings], of_draws: Callable[[], bytes]) -> Inputs:
        all_found = [Findings(self.inputs), *all_found]
        drawn = self._named.indirect.generators().union(*(each.drawn for each in all_found))
        if drawn and self._watch:
            all_found.append(Findings(draws.as_inputs(self._watch.positions, drawn, of_draws())))
        return findings.combine(all_found, self._start.folder, self._environment)

    def _outputs(self, all_found: list[Findings]) -> Inputs:
        saved = set().union(*(each.saved for each in all_found))
        paths = outputs.outside_of(self.folder.parents[1], saved) if self.folder else []
        return outputs.as_inputs(paths) if paths and not self.would_hit() else {}

    def _unless_it_would_hit(self) -> Inputs:
        """The inputs that a program can rely on only if the cache alone never hits."""
        assert self._watch is not None
        found = self._named.indirect.arguments() | self._named.indirect.sources(self._watch)
        found |= draws.turn_of(self._watch.positions, self._moved, self.key)
        return found if found and self.folder and not self.would_hit() else {}

    def settle(self, *, has_loaded: bool = False) -> Carried:
        """Work out the inputs once the run has ended.

        A model draws its first weights as it is built, mostly to load others over them. So a run
        that has loaded something depends on a seed only if the cache alone would never hit.
        """

        def of_draws() -> bytes:
            if self.would_hit():
                return b"" if has_loaded else inputs.SEED
            return inputs.SEED if has_loaded else inputs.SEED + inputs.RANDOM_STATE

        assert self._watch is not None
        own = findings.settle(self._watch)
        self._moved = set() if has_loaded else own.drawn
        self.inputs = self._combine([*self._all_found, own], of_draws)
        self._fault = next(filter(None, (each.fault for each in (*self._all_found, own))), None)
        kept = {key: self.inputs[key] for key in findings.kept_keys(own, self.inputs)}
        carried.keep(kept, self._start.folder)
        for path in {path for found in (*self._all_found, own) for path in found.too_large}:
            limits.say(
                f"{inputs.shown(path)} is over {limits.MAX_FILE_SIZE // 2**30} GiB, so "
                f"{self.name} depends on its size and modification time, and not on its content"
            )
        everything = self.inputs.copy() if self._outdated else self.inputs
        inputs.merge(everything, self._outdated)
        if more := self._outputs([*self._all_found, own]) | self._unless_it_would_hit():
            self.inputs = more | self.inputs
        return Carried(everything, self._start.folder, self._modes)

    def abandon(self) -> None:
        """The run has failed, but what it imported or left with a library is still there."""
        if self._watch is not None:
            self._watch.forget_unkept()
            self._all_found.clear()
            self.settle(has_loaded=True)

    def final_key(self) -> str:
        """Return the key of the result, after `settle`."""
        if self.found_key is not None:  # a part was missing, such as a shard
            inputs.merge(self.inputs, self._found_inputs)
            if not any(map(digests.is_unknown, self.inputs.values())):
                return self.found_key
        if not self.inputs and not self._context:
            return self.key
        head = repr((self.key, sorted(self._context.items()))).encode()
        return digest(head + _outside.summarise(self.inputs)).hex()[: len(self.key)]

    def _moves_file(self, key: str) -> Path:
        assert self.folder is not None
        return self.folder.parent / f"{key}.random"

    def note_draws(self) -> None:
        """Call this after `settle`."""
        draws.end_turn(self.inputs, self.key)
        if self._moved and self._named.indirect.may_seed():
            random_state.note_seeded(self._moved)
        if self._moved and self._watch is not None and self.folder is not None:
            draws.note_moves(self._moves_file(self.final_key()), self._watch.positions, self._moved)
            self._note_call(self.final_key())

    def _note_call(self, result_key: str) -> None:
        if self.by_address is not None:
            repeats.note(self.key, self.by_address(), result_key)

    def repeat_draws(self) -> None:
        """Call this on a hit."""
        if self.found_key is None or self.found_key == self._repeated:
            return
        draws.repeat(self._found_moves)
        draws.end_turn(self._found_inputs, self.key)
        if draws.are_among(self._found_inputs, self.key):
            self._note_call(self.found_key)

    def _save(self, record: Record, path: Path | None = None) -> OSError | None:
        assert self.folder is not None
        try:
            records.save(record, path or self.folder / f"{record.key}{records.RESULT}")
        except OSError as error:
            return error
        return None

    def record(self, key: str) -> None:
        """Call this once the result is stored under `key`."""
        if self.folder is None or self._shards is None:
            return
        if inputs.INCOMPLETE in self.inputs:
            fault = self._fault or "it uses what an earlier run loaded from inputs that are unknown"
            limits.say(f"the result of {self.name} will not be reused: {fault}")
        elif key != self.key or self.inputs or records.newest_first(self.folder, records.RESULT):
            if error := self._save(Record(key, self._context, self._anchors, self.inputs)):
                warnings.warn(
                    f"compiled_pickle: {self.name} will be computed again, because the record of "
                    f"what it read cannot be written ({error.strerror}: {self.folder})",
                    stacklevel=2,
                )
            elif records.remove_oldest(self.folder):
                limits.say(
                    f"{self.name} has results for more than {limits.MAX_RECORDS} states of its "
                    "outside inputs, so the oldest will no longer be found"
                )
        self._shards.remove()

    def record_shard(self, key: str, file: str, found: Findings) -> None:
        """Let a later run use this shard if the present one is cut short."""
        if self._shards is not None and self.found_key is None:
            read = self._outputs([found]) | self._combine([found], lambda: inputs.SEED)
            self._shards.add(Record(key, self._context, self._anchors, read, shards.describe(file)))

    def finished_shards(self) -> Iterator[tuple[str, str]]:
        """Yield the key and file name of each shard of an earlier run that still holds. Their
        inputs become this run's."""
        for record in self._shards.of_earlier_runs(is_idle=not _under_way) if self._shards else ():
            match = self._compare(record, None)
            if not match.changes:
                self._all_found.append(Findings(match.inputs))
                yield record.key, record.shard["file"]


def _prepare_fork() -> None:
    for each in list(_under_way):
        if each._watch is not None:
            each._watch.prepare_fork()


def _report_to_parent() -> None:
    while _under_way:
        if (watch := _under_way.pop()._watch) is not None:
            watch.turn_off()
            if watch.relay is not None:
                watch.relay.start()


os.register_at_fork(before=_prepare_fork, after_in_child=_report_to_parent)
