"""Says why a transform misses its cache, from manifests that its last run left."""

import dataclasses
import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash

from .. import _core, _settings
from .._fingerprint.explain import NO_PATH, differences
from .._fingerprint.manifest import SUFFIX, Manifest
from .._fingerprint.paths import root_name
from .._fingerprint.walks import Walk, reached_by
from . import notes

_MAX_LINES = 20
_MAX_PATTERNS = 5
_KEY = re.compile(r"[\w=-]{1,128}", re.ASCII)

#: The start of a path after its root, up to the last variable, or else to the first name or key.
_HOLDER = re.compile(r".*\.__(globals|closure)__\['\w+'\]|(\['\w+'\])+|\.?[^.[]*")

NewWalk = Callable[[str | None], Walk]

#: The name of the part that stands for the rows.
INPUT = "input"

#: A transform with more objects than this is not explained unless the user asks, as a manifest
#: of it would take seconds.
_MAX_OBJECTS = 100_000

#: By its stem, the digest of what this process last wrote a manifest of.
_written: dict[Path, str | None] = {}


@dataclasses.dataclass
class Place:
    """A cache on disk."""

    folder: Path  # for this package's own files
    has_entry: Callable[[str], bool]
    split: str = ""
    #: The parts to compare, if not all of them.
    compared: tuple[str, ...] | None = None
    #: Whether a changed input is news. It is not after a step that has said why it changed.
    tells_input: bool = True

    def _link(self, key: str) -> Path:
        return self.folder / f"{xxhash.xxh3_128_hexdigest(key.encode())}.link"

    def link(self, key: str, earlier: str) -> None:
        """Note that an entry is also right for a key that ignores more."""
        notes.write(self._link(key), earlier)

    def earlier_key(self, key: str) -> str:
        """So that the first run with a suggested pattern hits already."""
        earlier = notes.read(self._link(key)) or ""
        return earlier if _KEY.fullmatch(earlier) and self.has_entry(earlier) else key


def _pattern(paths: list[str]) -> str:
    """The narrowest one that matches them all."""
    if len(paths) == 1:
        return paths[0]
    common = os.path.commonprefix(paths)  # noqa: RUF071 - these are not file names
    return common[: max(common.rfind("."), common.rfind("[")) + 1] + "*"


class Report:
    def __init__(self, verb: str, function: Any, place: Place, key: str) -> None:
        function = function.func if isinstance(function, functools.partial) else function
        name = root_name(function)
        # Lambdas share a name, so their place among the script's is all that tells them apart.
        code = getattr(function, "__code__", None)
        line = code.co_firstlineno if code and name.endswith("<lambda>") else 0
        stem = _core.fingerprint((name, line, place.split), True, Walk(ignore=()))
        self._stem = place.folder / str(stem)
        self._heading = f"compiled_pickle: {verb}({name}) misses the cache;"
        self._place, self._key = place, key
        self._roots: list[str] = []
        self._lines: list[str] | None = None  # None on the first run
        self._is_repeat = self._stem in _written

    def compare(self, parts: dict[str, Any], new_walk: NewWalk) -> None:
        """Compare each part with its last manifest, and replace that."""
        compared, digest = self._place.compared or tuple(parts), None
        values = [parts[part] for part in compared]
        if not _settings.current.explain_misses and len(reached_by(values)) > _MAX_OBJECTS:
            return
        if self._place.compared:  # a function cache misses often, and mostly for its arguments
            digest = _core.fingerprint(values, True, new_walk(None))
            if digest == _written.get(self._stem):
                self._lines = []
                return
        self._place.folder.mkdir(parents=True, exist_ok=True)
        for part in compared:
            now, found = self._differences(part, parts[part], new_walk, self._key)
            self._roots.append(now.name)
            if found is not None:
                self._lines = (self._lines or []) + found
            now.save(self._path(part))
        _written[self._stem] = digest

    def _path(self, part: str) -> Path:
        return self._stem.with_name(f"{self._stem.name}-{part}{SUFFIX}")

    def _differences(
        self, part: str, value: object, new_walk: NewWalk, key: str
    ) -> tuple[Manifest, list[str] | None]:
        """Return a part's manifest, and how it differs from the stored one if there is one."""
        name = None if part == "function" else part
        now = Manifest.of(value, new_walk=functools.partial(new_walk, name), digest=key)
        now = now._replace(name=name or now.name)
        try:
            found = differences(Manifest.load(self._path(part)), now)
        except (FileNotFoundError, ValueError):  # a damaged one is as good as none
            return now, None
        return now, [line for line in found if not line.endswith(NO_PATH)]

    def patterns_since(self, parts: dict[str, Any], new_walk: NewWalk) -> list[str]:
        """Those that leave out what has changed since `compare`, if that wrote manifests."""
        compared = (self._place.compared or tuple(parts)) if self._roots else ()
        other_key = f"after {self._key}"  # manifests of one key are not compared
        found = (self._differences(p, parts[p], new_walk, other_key)[1] or () for p in compared)
        return self._patterns([line for lines in found for line in lines])

    def say_all(self) -> None:
        if self._lines is None:
            why = "there is no record of an earlier run"
        elif not self._lines and self._place.compared:
            why = "it has not been called with these arguments"
        elif not self._lines:
            why = "nothing changed, so its cache file was removed or Datasets' own hash is unstable"
        else:
            rest = len(self._lines) - _MAX_LINES
            more = [f"and {rest} more"] if rest > 0 else []
            why = "\n  ".join(["since it last ran:", *self._lines[:_MAX_LINES], *more])
        print(self._heading, why, file=sys.stderr)

    def _patterns(self, lines: list[str]) -> list[str]:
        """Those that leave out every difference. Empty if no few patterns can."""
        groups: dict[str, list[str]] = {}
        for line in lines:
            path, _, how = line.rpartition(": ")
            if how.startswith(
                "only in"
            ):  # a list's length counts too, and a new key will be new again
                path = re.sub(r"\[(\d+|#\w+)\]$", "", path)
            root = max((each for each in self._roots if path.startswith(each)), key=len, default="")
            if path == root or how == "code differs":
                return []
            holder = _HOLDER.match(path, len(root))
            paths = groups.setdefault(root + (holder[0] if holder else ""), [])
            paths += [] if path in paths else [path]
        patterns = [path for paths in groups.values() for path in paths]
        if len(patterns) > _MAX_PATTERNS:
            patterns = [
                name if name in paths else _pattern(paths) for name, paths in groups.items()
            ]
        return [p.replace("...", "*") for p in patterns] if len(patterns) <= _MAX_PATTERNS else []

    def say_one_line(self, key_ignoring: Callable[[list[str]], str]) -> None:
        lines = [line for line in self._lines or () if not line.startswith(f"{INPUT}:")]
        has_new_input = len(lines) != len(self._lines or ())
        if not lines:
            # A loop over shards or subsets is no news.
            if has_new_input and self._place.tells_input and not self._is_repeat:
                print(self._heading, "its input has changed", file=sys.stderr)
            return
        why = lines[0] + (f" (and {len(lines) - 1} more)" if len(lines) > 1 else "")
        if patterns := [] if has_new_input else self._patterns(lines):
            self._place.link(key_ignoring(patterns), self._key)
            why += f". If that cannot change the result: configure(ignore={patterns!r})"
        print(self._heading, why, file=sys.stderr)
