"""A call of a transform that uses no PyTorch, and so keeps the cache's own key.

Its run is observed all the same, as a step after it may be a model's. Its files, its variables and
the user's imported code count. Its changes to the program, and its draws, are left to the cache.
"""

import contextlib
import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .. import _core, _messages, _settings
from .._fingerprint.walks import Scope
from .._inputs import inputs
from .._inputs.findings import Findings
from .._inputs.inputs import Inputs
from . import misses, records
from .calls import Call
from .lookup import Hit, Miss
from .records import Record
from .state.readings import KeyWalk, Reading, View
from .transforms import Cache, Transform

CODE = "imported code"
_MAX_STATES = 256

#: Maps the digest of imported code after a run to its digest before any run, and what those runs
#: read. So a tokenizer that a helper module loads on first use costs no miss.
_before_runs: dict[str, tuple[str, Inputs]] = {}


class PlainCall(Call):
    """A call that keeps `key`, the cache's own, unless its run reads outside inputs."""

    def __init__(self, transform: Transform, cache: Cache, key: str, owner: Any = None) -> None:
        self._key = key
        super().__init__(transform, cache, owner)

    def _walk(self) -> tuple[str | None, list[Any]]:
        """Return a digest of the imported code, and the objects reached. The digest is None if
        there is no such code, or a part of it cannot be read."""
        scope = Scope.NONE if self.cache.folder is None else Scope.UNSEEN
        walk, reached = KeyWalk(View(warns=False), scope), [self.transform.function]
        walk.reached = reached
        with contextlib.suppress(_core.FingerprintError):
            return walk.digest(self.transform.value), reached
        return None, reached

    def _read(self) -> None:
        with self.guarded():
            code, reached = self._walk()
            self._code, self._earlier_inputs = _before_runs.get(code or "", (code or "", {}))
            self._observe(reached, reached, is_plain=True)
            assert self.observation is not None
            if self._code:
                self.observation.context[CODE] = self._code
            self.observation.add(Findings(self._earlier_inputs))

    @property
    def key(self) -> str:
        return self._key

    def shared_key(self) -> str:
        return self._key

    def _own_record(self) -> Path:
        return records.folder_of(str(self.cache.folder), self._key) / f"{self._key}{records.RESULT}"

    def _search(self) -> Hit | Miss:
        """Also accept a result without a record: it read nothing, or was made without us."""
        assert self.observation is not None
        path = self._own_record()
        if records.newest_first(path.parent) or not self.cache.has_result(self._key):
            return self.lookup.under(self._key, None)
        if self.observation.context.keys() - {CODE}:
            return Miss()
        record = dataclasses.replace(self.observation.record_of({}), key=self._key)
        if record.context:  # so that the next edit is noticed
            with contextlib.suppress(OSError):
                records.save(record, path)
        return Hit(record, path, None, [])

    def _reading_for(self, record: Record) -> None:
        return None

    def _load_skipped(self) -> bool:
        return False

    def _explain(self, miss: Miss) -> None:
        if miss.reason:
            _messages.tell(miss.reason)
        elif _settings.current.explain_misses:
            with contextlib.suppress(_core.FingerprintError):
                reading = Reading(self.transform.value, View(warns=False), {})
                misses.MissReport(self.transform, self.cache, reading).explain(miss, self._key)

    def _begin_comparing(self) -> None:
        pass

    def _plan_records(self, record: Record, numbers: Collection[int], key: str | None) -> None:
        assert self.observation is not None
        read = {k: v for k, v in self.observation.inputs.items() if k[:1] != inputs.OUTPUT}
        if self._code and (after := self._walk()[0]) not in (None, self._code):
            if len(_before_runs) >= _MAX_STATES:
                del _before_runs[next(iter(_before_runs))]
            _before_runs[str(after)] = self._code, read
        earlier = records.load(self._own_record()) if self.cache.folder else None
        is_free = earlier is None or earlier.context == record.context
        has_own_key = is_free and not read and not record.context.keys() - {CODE}
        record.key = key or (self._key if has_own_key else self._result_key(self._key))
        self._records[self._key] = record

    def record(self, **fields: Any) -> None:
        record = self._records.get(self._key)
        is_needed = record is None or record.inputs or record.context or record.key != self._key
        if is_needed or self._own_record().parent.exists():
            super().record(**fields)
