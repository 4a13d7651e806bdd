"""Finds and stores the result of one `Dataset.from_generator` by its outside inputs."""

import contextlib
import glob
import os
import shutil

from .observation import Observation


def cache_folder(cache_dir: str | os.PathLike[str] | None) -> str | None:
    """Return the folder that has a subfolder for each result, if it is on this machine."""
    import datasets

    root = os.path.expanduser(str(cache_dir or datasets.config.HF_DATASETS_CACHE))
    return None if "://" in root else os.path.join(os.path.abspath(root), "generator")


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
        self.key = found or observation.new_key()
        if found is None:
            stack.callback(self._discard, self.key)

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

    def store(self) -> None:
        """Move the result of a run to its final key, from where it must be loaded again."""
        key = self._observation.final_key()
        if key != self.key:
            shutil.rmtree(self._path(key), ignore_errors=True)
            os.rename(self._path(self.key), self._path(key))
        self._observation.record(key)
        self.key = key
