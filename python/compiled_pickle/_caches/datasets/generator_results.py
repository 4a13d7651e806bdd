"""Finds and stores the result of one `Dataset.from_generator`."""

import contextlib
import glob
import os
import shutil
from collections.abc import Collection

from ..calls import Call


def is_stored(folder: str, prefix: str, key: str) -> bool:
    """Whether the subfolder `prefix + key` holds a finished result."""
    files = glob.glob(f"{glob.escape(os.path.join(folder, prefix + key))}/*/dataset_info.json")
    return any(not os.path.dirname(file).endswith(".incomplete") for file in files)


class GeneratorResult:
    def __init__(self, call: Call, prefix: str, stack: contextlib.ExitStack) -> None:
        """`stack` is closed when the call ends."""
        from datasets.utils._filelock import FileLock

        self._call, self._folder, self._prefix = call, str(call.cache.folder), prefix
        # Datasets locks the result, so that a second job waits for it and then hits.
        with contextlib.suppress(OSError):
            os.makedirs(self._folder, exist_ok=True)
            stack.enter_context(FileLock(f"{self._path(call.key)}.first.lock"))
        if (found := call.find()) is None:
            call.prepare()
        self._key = found or call.provisional_key()
        self.is_moved = False
        if found is None and call.observation is not None:
            stack.callback(self._discard, self._key)

    @property
    def name(self) -> str:
        return self._prefix + self._key

    def _path(self, key: str) -> str:
        return os.path.join(self._folder, self._prefix + key)

    def _discard(self, key: str) -> None:
        shutil.rmtree(self._path(key), ignore_errors=True)
        for lock in glob.glob(f"{glob.escape(os.path.dirname(self._folder))}/*{key}*.lock"):
            with contextlib.suppress(OSError):
                os.remove(lock)

    def store(self, numbers: Collection[int]) -> bool:
        """Give the result of a run its final key. Return whether that moved its folder."""
        key = self._call.end(numbers, None if self._call.observation else self._key)
        if key != self._key:
            shutil.rmtree(self._path(key), ignore_errors=True)
            shutil.move(self._path(self._key), self._path(key))  # a bucket's mount cannot rename it
            self._key, self.is_moved = key, True
        self._call.record()
        return self.is_moved
