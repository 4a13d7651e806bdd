"""Matches the names of files against glob patterns, quickly for the many that match none."""

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable

_WILDCARD = re.compile(r"\*|\?|\[.*?\]")


class Names:
    """Each pattern must start or end with literal text."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = tuple(patterns)
        starts, ends = set(), set()
        for parts in map(_WILDCARD.split, self._patterns):
            if parts[0] and len(parts) > 1:
                starts.add(parts[0].encode())
            else:
                ends.add(parts[-1].encode())
        #: A name that matches has one of these starts, or one of these ends.
        self.affixes = tuple(sorted(starts)), tuple(sorted(ends))

    @functools.cached_property
    def _matches(self) -> Callable[[bytes], object]:
        return re.compile("|".join(map(fnmatch.translate, self._patterns)).encode()).match

    def __call__(self, name: bytes) -> bool:
        starts, ends = self.affixes
        return (name.startswith(starts) or name.endswith(ends)) and bool(self._matches(name))
