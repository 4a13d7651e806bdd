"""What one call of a cache reads and writes outside its transform, and whether a record holds."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from .. import _messages, _outside, _settings
from .._inputs import (
    collectors,
    findings,
    inputs,
    limits,
    moved_projects,
    random_state,
    reasons,
    retained_reads,
)
from .._inputs.collectors import Collector
from .._inputs.count_files import CountLines
from .._inputs.digests import NO_STAMP, digest, unknown
from .._inputs.findings import Findings
from .._inputs.inputs import Changes, Ignored, Inputs
from .._inputs.static_inputs import StaticInputs
from .._inputs.watch import RunStart
from .._torch import ambient
from . import records
from .records import Record
from .transforms import Cache

_LOADED = "loaded"
_LEFT_TO_CACHE = (inputs.PACKAGE, inputs.RANDOM_STATE, inputs.ARGUMENT)
_ENOUGH_CHANGES = reasons.MAX_NAMED + 1


class Match(NamedTuple):
    inputs: Inputs  # as they are named now
    changes: list[reasons.Change]
    is_exact: bool

    def reason(self, name: str) -> str:
        return reasons.line(name, self.changes)


class Observation:
    """Checks the outside inputs of stored records, and gathers those of a new run.

    Args:
        code_file: Where the transform is defined.
        keyed: The objects that its key read.
        reached: Those objects, and the ones within what earlier runs have loaded.
        is_plain: Whether packages, settings, draws and the command line are left to the cache.
    """

    def __init__(
        self,
        cache: Cache,
        code_file: str | None,
        keyed: Iterable[Any],
        reached: Iterable[Any],
        is_plain: bool,
    ) -> None:
        self._cache, self._reached, self._is_plain = cache, reached, is_plain
        #: What the result depends on, once it has been computed.
        self.inputs: Inputs = {}
        #: Why some inputs are unknown.
        self.fault: str | None = None
        #: The environment variables that libraries have set during the run.
        self.library_variables: set[str] = set()
        self.anchors = moved_projects.anchors(cache.folder, code_file)
        self.start = RunStart.now()
        self._static_of_key = StaticInputs(keyed)
        self.context = self._static_of_key.context()
        if is_plain:
            self.context.pop("open files", None)
        else:
            self._add_settings(ambient.modes() | self._static_of_key.settings())
        self.has_declarations = any(self._static_of_key.declared)
        kept = retained_reads.check()
        inputs.merge(self.inputs, kept.current)
        self._outdated = kept.outdated
        if kept.state_digest is not None:
            self.context[_LOADED] = kept.state_digest
        self._environment: dict[str, str] = {}
        self.collector: Collector | None = None
        self._all_found: list[Findings] = []

    def _add_settings(self, settings: dict[str, str]) -> None:
        for name, state in settings.items():
            patterns = [each for each in _settings.current.ignore if inputs.matcher(each)(name)]
            if patterns:
                self.inputs[inputs.IGNORED + os.fsencode(patterns[0])] = digest(b"") + NO_STAMP
            else:
                self.context[name] = state

    def compare(self, record: Record, path: Path | None) -> Match:
        """Check a record's inputs. If files were only touched, update their stamps at `path`."""
        recorded = _outside.unpack(record.inputs)
        current, may_replace = moved_projects.follow(recorded, record.anchors, self.anchors)
        theirs, ours = record.context, self.context
        differing = {name for name in {*theirs, *ours} if theirs.get(name) != ours.get(name)}
        if _LOADED not in theirs and self._outdated and self._outdated.keys().isdisjoint(current):
            differing.discard(_LOADED)  # that run had no use for what has changed since
        changes = Changes(current, _ENOUGH_CHANGES)
        found = [reasons.of_input(key, current) for key in changes.counted]
        found += map(reasons.of_context, sorted(differing - {_LOADED} if found else differing))
        if path and (changes.restamped or current is not recorded) and may_replace and not found:
            with contextlib.suppress(OSError):
                fields = {"anchors": self.anchors, "inputs": _outside.pack(current)}
                records.save(dataclasses.replace(record, **fields), path)  # type: ignore[arg-type]
        if not found and changes.ignored:
            ignored = Ignored()
            current = {key: value for key, value in current.items() if not ignored(key)}
            current |= ignored.inputs()
        return Match(current, found, is_exact=not found and not changes.ignored)

    def add_to_outer_runs(self, found: Inputs) -> None:
        collectors.add_to_outer_runs(found, self.start.folder)

    def watching(self) -> Collector:
        self.start, self._environment = RunStart.now(), dict(os.environ)
        self.collector = Collector(self.start, self._cache.own_files, self._all_found)
        self._static = StaticInputs(self._reached)
        self._static.declared |= self._static_of_key.declared
        inputs.merge(self.inputs, self._static.add_to_watch(self.collector.watch))
        self.add_to_outer_runs(self.inputs)
        return self.collector

    def add(self, found: Findings) -> None:
        """Add a worker's findings."""
        self._all_found.append(found)
        if self.collector is not None:
            collectors.add_findings_to_outer_runs(found, self.collector)

    def _draws(self, all_found: list[Findings]) -> Inputs:
        """Return the starting positions of the generators that the run drew from."""
        assert self.collector is not None
        before = self.collector.watch.positions
        before = before | {name: old for name, (old, _) in random_state.moved_since(before).items()}
        drawn = self._static.implicit.generators().union(*(each.drawn for each in all_found))
        keys = {inputs.RANDOM_STATE + name.encode(): before[name] for name in drawn & before.keys()}
        return {key: position.digest + NO_STAMP for key, position in keys.items()}

    def combine(self, all_found: list[Findings], calls: int = 0) -> Inputs:
        all_found = [Findings(self.inputs), *all_found, Findings(self._draws(all_found))]
        count_lines, own_files = CountLines(self._reached, calls), self._cache.own_files
        found = findings.combine(all_found, self.start, self._environment, own_files, count_lines)
        if self._is_plain:
            declared = {
                inputs.PACKAGE + os.fsencode(name) for name in self._static_of_key.declared.packages
            }
            found = {k: v for k, v in found.items() if k[:1] not in _LEFT_TO_CACHE or k in declared}
        return found

    def continues(self, record: Record) -> bool:
        """Whether an earlier run's shard is still valid. If so, its inputs become this run's."""
        match = self.compare(record, None)
        if not match.changes:
            self._all_found.append(Findings(match.inputs))
        return not match.changes

    def _implicit(self) -> Findings:
        assert self.collector is not None
        implicit = self._static.implicit
        return Findings(implicit.arguments() | implicit.sources(self.collector.watch))

    def known_beforehand(self) -> Inputs:
        """Return the inputs that all calls of the transform share. Ask before the first call."""
        assert self.collector is not None
        with self.collector.paused():
            return self.combine([self._all_found[-1], self._implicit()])

    def settle(self, calls: int = 0) -> Record:
        """Work out the inputs once the run has made its calls. The record has no key yet."""
        assert self.collector is not None
        own = self.collector.settle()
        self.library_variables = self.collector.watch.library_variables
        all_found = [*self._all_found, self._implicit()]
        self.inputs, self.collector = self.combine(all_found, calls), None
        self.fault = next(filter(None, (each.fault for each in all_found)), None)
        if inputs.INCOMPLETE in self.inputs:
            self.fault = self.fault or "it uses what an earlier run loaded from unknown inputs"
        kept = {key: self.inputs[key] for key in findings.kept_keys(own, self.inputs)}
        retained_reads.keep(kept, self.start.folder)
        for path in {path for found in all_found for path in found.too_large}:
            _messages.say(
                f"{inputs.shown(path)} is over {limits.MAX_FILE_SIZE // 2**30} GiB, so it counts "
                "by its size and modification time, and not by its content"
            )
        return self.record_of(self.inputs)

    def record_of(self, found: Inputs) -> Record:
        return Record("", self.context, self.anchors, _outside.pack(found))

    def without_draws(self) -> bytes:
        return _outside.pack(collectors.without_draws(self.inputs))

    @functools.cached_property
    def summary(self) -> tuple[object, ...]:
        """The context and a digest of the settled inputs, without outputs, for the result's key."""
        return sorted(self.context.items()), _outside.summarise(self.inputs)

    def abandon(self) -> None:
        """After a failed run, retain the inputs that it left in a module or a library's cache."""
        if self.collector is not None:
            kept = self.collector.watch.kept
            self.collector.watch.forget_unkept()
            earlier = (each.inputs.items() for each in self._all_found)
            self._all_found[:] = [
                Findings({key: value for key, value in each if inputs.name_in(key) in kept})
                for each in earlier
            ]
            try:
                self.settle()
            except Exception:
                retained_reads.keep({inputs.INCOMPLETE: unknown()}, self.start.folder)
                raise
