"""Looks for a stored result that may stand in for a run, and puts back what that run changed."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .. import _settings
from .._fingerprint.unreadable import is_refusal
from . import records
from .records import Record
from .state.effects import Effects, Restoration
from .state.readings import Reading
from .transforms import Cache, Transform

if TYPE_CHECKING:
    from .observation import Match, Observation

#: The context of a record whose run was not observed.
UNOBSERVED = {"unobserved": "yes"}


class Hit(NamedTuple):
    record: Record
    path: Path
    restoration: Restoration | None
    restored: list[str]  # the names of the variables


class Miss(NamedTuple):
    reason: str | None = None
    #: Whether a record held, but what its run had changed could not be put back.
    is_mismatch: bool = False


class Lookup(NamedTuple):
    transform: Transform
    cache: Cache
    observation: "Observation | None"
    #: Whether another call is under way, which may be changing the same data.
    is_overlapped: bool = False

    def accept(self, record: Record, path: Path, reading: Reading | None) -> Hit | Miss:
        """Restore the effects of a record whose inputs are unchanged, or say why it is no hit."""
        name = self.transform.name
        if record.refusal:
            return Miss(f"{name} runs again, since {record.refusal}")
        if record.workers not in (None, self.transform.workers):
            return Miss(f"{name} misses the cache; it changes state, and num_proc is not the same")
        if record.effects is None or reading is None:
            return Hit(record, path, None, [])
        try:
            effects = Effects(*record.effects)
            if effects.data and self.is_overlapped:
                return Miss(f"{name} runs again, since it changes data while other calls run")
            restoration = Restoration(effects, record.data, reading, name, self.transform.repeat)
        except Exception as error:
            is_refusal(error, False)  # raises it again if it came from a signal handler
            return Miss(is_mismatch=True)
        return Hit(record, path, restoration, effects.names)

    def _stored(self, folder: Path, damaged: list[Path]) -> Iterator[tuple[Record, Path]]:
        ignored = set(_settings.current.ignore)
        for path in records.newest_first(folder):
            if (record := records.load(path)) is None:
                damaged.append(path)
            elif ignored.issuperset(record.patterns) and self.cache.has_result(record.key):
                yield record, path

    def _matches(
        self, folder: Path, damaged: list[Path]
    ) -> Iterator[tuple["Match | None", Record, Path]]:
        """Yield the stored records: exact matches first, then the rest by their number of
        changes."""
        later = []
        for record, path in self._stored(folder, damaged):
            match = self.observation.compare(record, path) if self.observation else None
            if match is None or match.is_exact:
                yield match, record, path
            else:
                later.append((match, record, path))
        yield from sorted(later, key=lambda each: len(each[0].changes))

    def under(self, key: str, reading: Reading | None) -> Hit | Miss:
        assert self.cache.folder is not None
        folder, damaged, miss = records.folder_of(self.cache.folder, key), list[Path](), Miss()
        for match, record, path in self._matches(folder, damaged):
            if match is not None and match.changes:
                return miss if any(miss) else Miss(match.reason(self.transform.name))
            if self.observation is not None and match is not None:
                self.observation.add_to_outer_runs(match.inputs)
            if isinstance(found := self.accept(record, path, reading), Hit):
                return found
            miss = miss if any(miss) else found
        if damaged and not any(miss):
            return Miss(f"{self.transform.name} misses the cache; {damaged[0]} cannot be read")
        return miss
