"""Finds and stores the result of one `Dataset.map` or `Dataset.filter`."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ... import _messages
from .. import records
from ..calls import Call
from ..keys import random_key
from . import arrow_files, finished_shards

if TYPE_CHECKING:
    from ..rows.plans import Reuse
    from .observed_jobs import JobResult


class MapResult:
    def __init__(self, call: Call, dataset: Any, arguments: Mapping[str, Any]) -> None:
        self._call, self._folder = call, call.cache.folder
        #: With `cache_file_name`, Datasets reads that file whatever the key, and so do we.
        self._is_named = arguments.get("cache_file_name") is not None
        self._is_written = self._folder is not None and not arguments.get("keep_in_memory")
        #: A result is diverted to Datasets' temporary folder if its cache is read-only.
        self._is_diverted = self._was_found = False
        #: How Datasets made each later fingerprint from an earlier one, as `set_format` does.
        self._steps: dict[str, tuple[str, Callable[[str], str]]] = {}
        self._shards: finished_shards.Shards | None = None
        #: What Datasets takes as the fingerprint.
        self.key = self._choose(arguments.get("load_from_cache_file") is not False)
        self.rows: Reuse | None = None
        if not (self._was_found or self._is_named):
            self._plan_rows(dataset, arguments)

    def _plan_rows(self, dataset: Any, arguments: Mapping[str, Any]) -> None:
        call = self._call
        if call.reuses_rows and (call.observation is None or call.fault is not None):
            _messages.explain_rows(call.transform.name, "what it reads is not observed")
        elif call.reuses_rows:
            from ..rows.plans import Reuse

            with call.guarded():
                self.rows = Reuse(call, dataset, arguments)
        if self.rows is None or not self.rows.may_reuse:
            call.report_new_input()

    def _choose(self, may_load: bool) -> str:
        call, folder = self._call, self._folder
        if folder is not None and self._is_named:
            paths = records.newest_first(records.folder_of(folder, call.key))
            return paths[0].stem if paths else call.key
        if may_load and (key := call.find()):
            self._was_found = True
            return key
        call.prepare(defer_new_input=True)  # before the progress bar
        key = call.provisional_key()
        if folder is None or not self._is_written:
            return key
        if not os.access(folder, os.W_OK):
            _messages.say(
                f"{folder} is read-only, so the result of {call.transform.name} is not kept"
            )
            self._is_diverted, self._is_written = True, False
        elif call.observation is not None:
            self._shards = finished_shards.Shards(records.folder_of(folder, call.key))
            with call.guarded():
                arrow_files.adopt(folder, self._finished_shards() if may_load else (), key)
        return key

    def _finished_shards(self) -> Iterator[tuple[str, str]]:
        """Yield the key and file name of each shard of an earlier run that still holds."""
        observation = self._call.observation
        assert self._shards is not None and observation is not None
        for record in self._shards.of_earlier_runs(is_idle=self._call.is_alone):
            if self._call.transform.workers and observation.continues(record):
                self._call.has_changed_workers |= record.workers is not None
                yield record.key, record.shard["file"]

    def note_step(self, previous: str, updated: str, update: Callable[[str], str]) -> None:
        if previous == self.key or previous in self._steps:
            self._steps[updated] = previous, update

    def diverts(self, key: str) -> bool:
        return self._is_diverted and key == self.key

    def note_job(self, job: dict[str, Any], result: "JobResult") -> None:
        """Let a later run use this shard if the present one is cut short."""
        file, observation = job.get("cache_file_name"), self._call.observation
        if file is not None and self._shards is not None and observation is not None:
            with self._call.guarded():
                record = observation.record_of(observation.combine(result.found))
                record.key, record.shard = self.key, finished_shards.describe(file)
                record.workers = self._call.transform.workers if result.has_changed else None
                self._shards.add(record)

    def _rebased(self, fingerprint: str, key: str) -> str:
        if fingerprint not in self._steps:
            return key if fingerprint == self.key else fingerprint
        previous, update = self._steps[fingerprint]
        return update(self._rebased(previous, key))

    def store(self, dataset: Any, numbers: Collection[int]) -> None:
        """Give the result of a run its final key, on which the steps after it build."""
        call, folder = self._call, self._folder
        if self._was_found:  # Datasets has computed only a shard that was missing
            return
        numbers = (self.rows and self.rows.numbers()) or numbers
        key = call.end(numbers, None if call.observation else self.key)
        if self.rows is not None and not self.rows.finish():
            call.report_new_input()
        is_stored = folder is not None and self._is_written
        # A function that returns nothing leaves no file.
        has_files = is_stored and not self._is_named and call.cache.has_result(self.key)
        if has_files and key != self.key:
            try:
                arrow_files.rename(str(folder), self.key, key, dataset)
            except OSError as error:
                key, call.fault = random_key(len(key)), f"it cannot be renamed ({error.strerror})"
        dataset._fingerprint = self._rebased(dataset._fingerprint, key)
        if has_files or (is_stored and self._is_named):
            call.record()
        if self._shards is not None:
            self._shards.remove()
