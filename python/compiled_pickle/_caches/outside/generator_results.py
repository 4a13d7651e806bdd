"""Finds and stores the result of one `Dataset.from_generator` by its outside inputs."""

import contextlib
import glob
import os
import shutil

from .findings import Findings
from .observation import Observation


class GeneratorResult:
    """Datasets names a result's subfolder `prefix` followed by the key."""

    def __init__(
        self, observation: Observation, folder: str, prefix: str, stack: contextlib.ExitStack
    ) -> None:
        """`stack` ends with the call."""
        from datasets.utils._filelock import FileLock

        self._observation, self._folder, self._prefix = observation, folder, prefix
        # Datasets locks the result, so that a second job waits for it and then hits.
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            stack.enter_context(FileLock(f"{self._path(observation.key)}.lock"))
        found = observation.find(self._is_stored)
        self._key = found or observation.new_key()
        self.is_moved = False
        if found is None:
            stack.callback(self._discard, self._key)

    @property
    def name(self) -> str:
        return self._prefix + self._key

    def note_job(self, jobs: object, number: int, found: Findings) -> None:
        self._observation.add(found)

    def _path(self, key: str) -> str:
        return os.path.join(self._folder, self._prefix + key)

    def _is_stored(self, key: str) -> bool:
        files = glob.glob(os.path.join(glob.escape(self._path(key)), "*", "dataset_info.json"))
        return any(not os.path.dirname(file).endswith(".incomplete") for file in files)

    def _discard(self, key: str) -> None:
        shutil.rmtree(self._path(key), ignore_errors=True)
        for lock in glob.glob(f"{glob.escape(os.path.dirname(self._folder))}/*{key}*.lock"):
            with contextlib.suppress(OSError):
                os.remove(lock)

    def store(self) -> bool:
        """Give the result of a run its final key. Return whether it has moved for that."""
        key = self._observation.final_key()
        if key != self._key:
            shutil.rmtree(self._path(key), ignore_errors=True)
            os.rename(self._path(self._key), self._path(key))
            self._key, self.is_moved = key, True
        self._observation.record(key)
        return self.is_moved
