"""The one line that says which outside input has changed."""

import os
from typing import NamedTuple

from ... import _outside
from . import inputs
from .inputs import Inputs

MAX_NAMED = 3
_CONTEXT = {
    "torch.autocast": "autocast",
    "torch.default_dtype": "the default dtype",
    "depends_on": "what depends_on declares",
    "subclasses": "a class that it finds by __subclasses__",
    "open files": "the files that it holds open",
}
_NOUNS = {
    inputs.FOLDER: "the listing of the folder",
    inputs.MATCHES: "the set of files for",
    inputs.LINK: "the link",
    inputs.VARIABLE: "the environment variable",
    inputs.PACKAGE: "the package",
    inputs.LOOKUP: "the definition of",
    inputs.SEED: "the seed of",
    inputs.RANDOM_STATE: "the state of",
}


class Change(NamedTuple):
    text: str
    pattern: str | None


def of_context(name: str) -> Change:
    if name not in _CONTEXT:
        return Change("an input changed after this process had loaded it", None)
    return Change(f"{_CONTEXT[name]} changed", name if name.startswith("torch.") else None)


def of_input(key: bytes, recorded: Inputs) -> Change:
    kind, name = key[:1], inputs.name_in(key)
    shown = inputs.shown(name) if kind in inputs.PATH_KINDS else os.fsdecode(name)
    shown = shown if shown.isprintable() else ascii(shown)
    if kind == inputs.IGNORED:
        text = f"{shown} is no longer ignored"
    elif kind == inputs.TURN:
        text = f"it draws from {shown}, and this call needs a sample of its own"
    elif kind == inputs.ARGUMENT:
        text = "the command line changed"
    elif kind == inputs.VARIABLE_NAMES:
        text = "the names of the environment variables changed"
    elif kind == inputs.PROBE and recorded[key][0] == _outside.PATH_MISSING:
        text = f"{shown} now exists"
    elif kind in inputs.PATH_KINDS and kind != inputs.MATCHES and not os.path.exists(name):
        text = f"{shown} is gone"
    else:
        text = f"{_NOUNS.get(kind, 'the file')} {shown} changed"
    return Change(text, inputs.pattern_for(key))


def _folder_pattern(patterns: list[str]) -> list[str]:
    """One pattern for many files, if they have a folder in common."""
    paths = [pattern.removeprefix("file:") for pattern in patterns if pattern.startswith("file:")]
    is_group = len(paths) >= MAX_NAMED and len(set(map(os.path.isabs, paths))) == 1
    common = os.path.commonpath([os.path.dirname(p) for p in paths]).rstrip("/") if is_group else ""
    if not common:
        return patterns
    return [f"file:{common}/*", *(each for each in patterns if not each.startswith("file:"))]


def line(name: str, changes: list[Change]) -> str:
    changes = list(dict.fromkeys(changes))
    more = " (and more)" if len(changes) > MAX_NAMED else ""
    text = f"{name} misses the cache; {', '.join(c.text for c in changes[:MAX_NAMED])}{more}"
    patterns = list(dict.fromkeys(change.pattern for change in changes if change.pattern))
    if not all(change.pattern for change in changes):
        return text
    patterns = _folder_pattern(patterns) if more else patterns
    return f"{text}. If that cannot change the result: configure(ignore={patterns!r})"
