"""Decides whether a `map` or `filter` may reuse rows, and says in the end how many it has."""

import inspect
import secrets
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ... import _messages, _outside, _settings
from ..._fingerprint.paths import Together
from ..._fingerprint.torch_rules.modes import has_few_digits
from ..._inputs import inputs
from ..._inputs.collectors import Collector
from ..calls import Call
from ..state.readings import Digests, Reading
from . import store
from .makers import Tally
from .marks import is_rowwise
from .shards import Shard


class Plan(NamedTuple):
    """All that a shard needs to know. It is sent to each worker."""

    verb: str
    name: str
    #: Of the transform's stored calls. None if none is to be read or written.
    folder: str | None
    loads: bool
    stores: bool
    has_workers: bool
    max_size: int
    is_rowwise: bool
    #: Whether its arithmetic may have so few digits that a row's result varies with its batch.
    is_loose: bool
    #: The names of this run's files begin with it. A later run's sorts after it.
    run: str
    anchors: dict[str, str]
    own_files: tuple[str, ...]
    #: What every call depends on, packed.
    inputs: bytes = b""

    def __call__(
        self,
        map_shard: Callable[..., Any],
        job: Mapping[str, Any],
        collector: Collector,
        after_first_call: Callable[[], Digests] = dict,
    ) -> tuple[Iterable[Any], Tally]:
        if collector.watch.fault is not None:
            return map_shard(**job), Tally(reason=collector.watch.fault)
        shard = Shard(self, job, collector, after_first_call)
        return shard.run(map_shard), shard.tally


def _obstacle(call: Call, arguments: Mapping[str, Any]) -> str | None:
    if not sys.modules["datasets"].is_caching_enabled():
        return "caching is disabled"
    if not _settings.current.row_cache_size:
        return "row_cache_size is 0"
    if call.cache.folder is None and not is_rowwise(call.transform.function):
        return "the data set is in memory, and the transform is not @rowwise"
    if arguments.get("keep_in_memory") and arguments.get("load_from_cache_file") is False:
        return "it is to use no cache file"
    return None


def _folder_of(call: Call) -> Path:
    """Batch sizes, features and the like are in the key of a result, and not in that of a call."""
    assert call.observation is not None
    transform, whole = call.transform, call.readings.uncounted
    arguments = {"fn_kwargs": transform.keywords, "format": transform.arguments.get("format")}
    reading = Reading(Together(transform.function, arguments), whole.view, whole.walk.digests)
    key = call.cache._replace(key_length=32).key(
        transform.verb, reading.digest, sorted(call.observation.context.items())
    )
    return store.folder_of(store.default_cache(), key)


class Reuse:
    """The part of the process that has called `map` or `filter` with `arguments`."""

    def __init__(self, call: Call, dataset: Any, arguments: Mapping[str, Any]) -> None:
        self._call, self._total = call, len(dataset)
        self._tallies: list[Tally] = []
        self._plan: Plan | None = None
        self._reason = _obstacle(call, arguments)
        function, observation = call.transform.function, call.observation
        assert observation is not None
        if inspect.iscoroutinefunction(function):
            self._reason = self._reason or "it is asynchronous"
        elif dataset.list_indexes():
            self._reason = self._reason or "the data set has a search index"
        elif self._reason is None or is_rowwise(function):
            self._plan = Plan(
                call.transform.verb,
                call.transform.name,
                None if self._reason else str(_folder_of(call)),
                arguments.get("load_from_cache_file") is not False,
                not (self._reason or arguments.get("keep_in_memory")),
                bool(call.transform.workers),
                _settings.current.row_cache_size,
                is_rowwise(function),
                has_few_digits(call.readings.whole.all_objects()),
                f"{time.time_ns():016x}{secrets.token_hex(4)}",
                {name: path for name, path in observation.anchors.items() if name != "cache"},
                call.cache.own_files,
            )

    @property
    def may_reuse(self) -> bool:
        plan = self._plan
        return bool(plan and plan.folder and plan.loads and Path(plan.folder).is_dir())

    def plan(self) -> Plan | None:
        """Call this once the run has begun."""
        call, plan = self._call, self._plan
        if plan is not None and not plan.inputs and call.observation and call.fault is None:
            with call.guarded():
                found = _outside.pack(call.observation.known_beforehand())
                self._plan = plan._replace(inputs=found)
        return self._plan if call.fault is None else None

    def add(self, tally: Tally) -> None:
        self._tallies.append(tally)

    def numbers(self) -> set[int]:
        """Of the calls that were made, and of their rows."""
        if not self._tallies:
            return set()
        return {sum(x.calls for x in self._tallies), sum(x.rows for x in self._tallies)}

    def finish(self) -> bool:
        """Return whether rows were reused."""
        call, plan = self._call, self._plan
        reason = next(filter(None, (each.reason for each in self._tallies)), self._reason)
        # Only the whole run shows a write that left a weight's version, or two workers' lines.
        found = call.observation.inputs if call.observation else {}
        if plan and plan.folder and (call.refusal or inputs.outputs_in(found)):
            store.remove_run(Path(plan.folder), plan.run)
        if reused := sum(each.reused for each in self._tallies):
            _messages.tell(f"{call.transform.name}: reused {reused:,} of {self._total:,} rows")
        if reason := reason or call.refusal:
            _messages.explain_rows(call.transform.name, reason)
        return bool(reused)
