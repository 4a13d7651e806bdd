"""Says why a transform misses its cache, from the manifests that its last runs left."""

import dataclasses
import functools
import os
from collections import Counter
from pathlib import Path
from types import MethodType
from typing import Any

from .. import _messages, _settings
from .._fingerprint.explain import NO_PATH, Difference, located_differences
from .._fingerprint.manifest import SUFFIX, Manifest
from .._fingerprint.paths import Together, join, root_name
from .._fingerprint.unreadable import is_refusal
from .._torch.parts import innermost
from . import ignore_patterns, records
from .lookup import Hit, Miss
from .state.readings import KeyWalk, Reading
from .transforms import Cache, Transform

_MAX_LINES, _MAX_MANIFESTS = 20, 6
_NEW_INPUT = "its input has changed"

#: A transform with more objects than this is not explained unless the user asks, as a manifest
#: of it would take seconds.
_MAX_OBJECTS = 100_000

#: By the folder of a transform's manifests, the digests that it has had in this process.
_seen_digests: dict[Path, set[str]] = {}


def function_of(value: Any) -> Any:
    while isinstance(value := innermost(value), functools.partial):
        value = value.func
    return value.__func__ if type(value) is MethodType else value


def _manifest_of(reading: Reading) -> Manifest:
    """Build a manifest that includes loaded values, reusing the reading's digests of tensors."""
    view = dataclasses.replace(reading.view, follows_loads=False, warns=False)
    new_walk = functools.partial(KeyWalk, view, digests=reading.walk.digests)
    return Manifest.of(reading.value, new_walk=new_walk, digest=reading.digest)


def _closest(now: Manifest, paths: list[Path]) -> Manifest | None:
    """Return the manifest that shares the most parts with `now`, then the smallest and latest."""
    own = Counter(node.own for node in now.nodes)
    found, best = None, (-1, 0)
    for path in paths:
        try:
            earlier = Manifest.load(path)
        except (OSError, ValueError):  # a damaged one is as good as none
            continue
        score = (own & Counter(node.own for node in earlier.nodes)).total(), -len(earlier.nodes)
        if score > best:
            found, best = earlier, score
    return found


class MissReport:
    """Explains one miss. It suppresses its own errors, since nothing depends on a message."""

    def __init__(self, transform: Transform, cache: Cache, reading: Reading) -> None:
        self._transform, self._cache, self._reading = transform, cache, reading
        self._verbose = _settings.current.explain_misses
        self._before: Manifest | None = None
        #: The `ignore` patterns that the message has suggested.
        self.patterns: list[str] = []
        #: The message that only the input has changed, until it is printed.
        self.new_input_message: str | None = None

    @functools.cached_property
    def _folder(self) -> Path | None:
        is_large = len(self._reading.objects) > _MAX_OBJECTS and not self._verbose
        if self._cache.folder is None or self._verbose is False or is_large:
            return None
        # Lambdas share a name, so their place among the script's is all that tells them apart.
        code = getattr(function_of(self._transform.function), "__code__", None)
        line = code.co_firstlineno if code and code.co_name == "<lambda>" else 0
        name = self._cache.key(self._transform.name, line, self._cache.split)
        return records.own_folder(self._cache.folder) / f"manifests-{name}"

    def _compared(self, reading: Reading) -> Reading:
        if not self._cache.varies_arguments:
            return reading
        view = dataclasses.replace(reading.view, counts=self._reading.view.counts)
        return Reading(Together(self._transform.function, {}), view, reading.walk.digests)

    def _path(self, steps: list[str]) -> str:
        first, *rest = list(filter(None, steps)) or ["[0]"]
        if first in ("[0]", "[1]"):
            return join(
                root_name(self._transform.function) if first == "[0]" else "arguments", rest
            )
        return join("", [first, *rest])

    def _lines(self, found: list[Difference]) -> list[str]:
        return list(dict.fromkeys(f"{self._path(each.steps)}: {each.how}" for each in found))

    def _save(self, manifest: Manifest) -> None:
        assert self._folder is not None
        self._folder.mkdir(parents=True, exist_ok=True)
        manifest.save(self._folder / f"{manifest.fingerprint}{SUFFIX}")
        for path in records.newest_first(self._folder, SUFFIX)[_MAX_MANIFESTS:]:
            records.remove(path)

    def _why(self, key: str, is_explained: bool) -> str | None:
        if (folder := self._folder) is None:
            return None
        reading, is_repeat = self._compared(self._reading), folder in _seen_digests
        is_known = reading.digest in _seen_digests.setdefault(folder, set())
        _seen_digests[folder].add(reading.digest)
        if is_known or (folder / f"{reading.digest}{SUFFIX}").exists():
            return self._why_unchanged(key, is_repeat)
        now = _manifest_of(reading)
        earlier = None if is_explained else _closest(now, records.newest_first(folder, SUFFIX))
        self._save(now)
        if earlier is None:
            return "there is no record of an earlier run" if self._verbose else None
        found = located_differences(earlier, now)
        lines = self._lines(found) or [f"{self._path([])}: {NO_PATH}"]
        if self._verbose:
            more = [f"and {rest} more"] if (rest := len(lines) - _MAX_LINES) > 0 else []
            return "\n  ".join(["since it last ran:", *lines[:_MAX_LINES], *more])
        if not found:
            return None
        why = lines[0] + (f" (and {len(lines) - 1} more)" if len(lines) > 1 else "")
        self.patterns = self._effective_patterns(
            list(map(self._path, ignore_patterns.steps_to_ignore(earlier, now, found)))
        )
        if self.patterns:
            why += f". If that cannot change the result: configure(ignore={self.patterns!r})"
        return why

    def _why_unchanged(self, key: str, is_repeat: bool) -> str | None:
        if self._cache.varies_arguments:
            return "it has not been called with these arguments" if self._verbose else None
        if records.folder_of(str(self._cache.folder), key).exists():
            return "nothing changed, so its cache file was removed" if self._verbose else None
        # In a loop over shards or subsets, a new input is expected.
        is_worth_reporting = self._verbose or (self._cache.reports_new_input and not is_repeat)
        return _NEW_INPUT if is_worth_reporting else None

    def _effective_patterns(self, patterns: list[str]) -> list[str]:
        """Return the patterns if all are literal and would work. None reaches a loaded value."""
        reading = self._reading
        if not all(map(ignore_patterns.is_literal, patterns)):
            return []
        for pattern in patterns if reading.walk.tokens else ():
            ignoring = reading.again(reading.walk.digests, ignore=(*reading.view.ignore, pattern))
            if ignoring.digest == reading.digest:
                return []
        return patterns

    def explain(self, miss: Miss, key: str) -> None:
        """Say why the cache missed. Call this before the run."""
        if miss.reason:
            _messages.tell(miss.reason)
        try:
            if miss.is_mismatch and self._folder is not None:
                self._before = _manifest_of(self._reading)
            if (why := self._why(key, is_explained=any(miss))) and not any(miss):
                line = f"{self._transform.name} misses the cache; {why}"
                if why == _NEW_INPUT:
                    self.new_input_message = line
                else:
                    _messages.tell(line)
        except Exception as error:
            is_refusal(error, False)  # raises it again if it came from a signal handler

    def note_after(self, after: Reading, found: Hit | Miss, *, has_loaded: bool) -> None:
        """Say what the run changed if that caused the miss. Remember the state that it left, so
        that a later call from that state is not reported as an edit."""
        try:
            if isinstance(found, Miss) and found.is_mismatch and not found.reason:
                changes = (
                    located_differences(self._before, _manifest_of(after)) if self._before else []
                )
                names = list(dict.fromkeys(self._path(each.steps) for each in changes))
                what = _messages.listed(names) or "state that a hit cannot put back"
                _messages.tell(f"{self._transform.name} ran again, since it changes {what}")
            if self._folder is None or after.digest == self._reading.digest:
                return
            after = self._compared(
                after.again(after.walk.digests, counts=self._reading.view.counts)
            )
            is_new = after.digest not in _seen_digests[self._folder]
            _seen_digests[self._folder].add(after.digest)
            if has_loaded and is_new and os.path.isdir(self._folder):
                self._save(_manifest_of(after))
        except Exception as error:
            is_refusal(error, False)
