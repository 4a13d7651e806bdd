"""Matches the names of files against glob patterns, quickly for the many that match none."""

import fnmatch
import re
from collections.abc import Iterable

_WILDCARD = re.compile(rb"\*|\?|\[.*?\]")


class NamePatterns:
    """Each pattern must start or end with literal text."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._by_start: dict[bytes, list[bytes]] = {}
        self._by_end: dict[bytes, list[bytes]] = {}
        for pattern in map(str.encode, patterns):
            parts = _WILDCARD.split(pattern)
            if parts[0] and len(parts) > 1:
                self._by_start.setdefault(parts[0], []).append(pattern)
            else:
                self._by_end.setdefault(parts[-1], []).append(pattern)
        #: A name that matches has one of these starts, or one of these ends.
        self.affixes = tuple(self._by_start), tuple(self._by_end)

    def __call__(self, name: bytes) -> bool:
        starts, ends = self.affixes
        if not (name.startswith(starts) or name.endswith(ends)):
            return False
        likely = [self._by_start[start] for start in starts if name.startswith(start)]
        likely += [self._by_end[end] for end in ends if name.endswith(end)]
        return any(fnmatch.fnmatchcase(name, pattern) for each in likely for pattern in each)
