"""Finds and stores the result of one `Dataset.map` or `Dataset.filter` by its outside inputs."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from . import arrow_files, limits
from .findings import Findings
from .observation import Observation


class MapResult:
    """`arguments` are those of the call, and `folder` is where Datasets looks for its result."""

    def __init__(
        self, observation: Observation, folder: str | None, arguments: Mapping[str, Any]
    ) -> None:
        self._observation, self._folder = observation, folder
        #: The user named the file. Datasets then reads it whatever the key, and so do we.
        self._is_named = arguments.get("cache_file_name") is not None
        self._is_written = folder is not None and not arguments.get("keep_in_memory")
        #: The folder is read-only, and the result goes to Datasets' temporary one.
        self._is_diverted = False
        #: How Datasets made each later fingerprint from an earlier one, as `set_format` does.
        self._steps: dict[str, tuple[str, Callable[[str], str]]] = {}
        #: What Datasets takes as the fingerprint.
        self.key = self._choose(arguments.get("load_from_cache_file") is not False)

    def _choose(self, may_load: bool) -> str:
        observation, folder = self._observation, self._folder
        if folder is None:
            return observation.key
        if self._is_named:
            return observation.last_key()
        if may_load and (
            key := observation.find(lambda key: bool(arrow_files.files_of(folder, key)))
        ):
            return key
        if not self._is_written:
            # Datasets would load a file of the transform's own key, which is out of date.
            is_free = not arrow_files.files_of(folder, observation.key)
            return observation.key if is_free else observation.new_key()
        key = observation.new_key()
        if not os.access(folder, os.W_OK):
            limits.say(f"{folder} is read-only, so the result of {observation.name} is not kept")
            self._is_diverted, self._is_written = True, False
        elif may_load:
            arrow_files.adopt(folder, observation.finished_shards(), key)
        return key

    def note_step(self, previous: str, updated: str, update: Callable[[str], str]) -> None:
        if previous == self.key or previous in self._steps:
            self._steps[updated] = previous, update

    def diverts(self, key: str) -> bool:
        return self._is_diverted and key == self.key

    def note_job(self, jobs: list[dict[str, Any]], rank: int | None, found: Findings) -> None:
        self._observation.add(found)
        file = next((job.get("cache_file_name") for job in jobs if job.get("rank") == rank), None)
        if file is not None and self._is_written and not self._is_named:
            self._observation.record_shard(self.key, file, found)

    def _rebased(self, fingerprint: str, key: str) -> str:
        if fingerprint not in self._steps:
            return key if fingerprint == self.key else fingerprint
        previous, update = self._steps[fingerprint]
        return update(self._rebased(previous, key))

    def store(self, dataset: Any) -> None:
        """Give the result of a run its final key, on which the steps after it build."""
        key = self._observation.final_key()
        dataset._fingerprint = self._rebased(dataset._fingerprint, key)
        if self._folder is None or not self._is_written:
            return
        # A function that returns nothing leaves no file.
        if self._is_named or arrow_files.files_of(self._folder, self.key):
            if key != self.key and not self._is_named:
                arrow_files.rename(self._folder, self.key, key, dataset)
            self._observation.record(key)
