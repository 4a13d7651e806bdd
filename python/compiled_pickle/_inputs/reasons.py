"""The one line that says which outside input has changed."""

import os
from importlib.machinery import SOURCE_SUFFIXES
from typing import NamedTuple

from .. import _outside
from . import inputs
from .inputs import Inputs

MAX_NAMED = 3
_CONTEXT = {
    "torch.autocast": "autocast",
    "torch.grad_mode": "grad mode",
    "torch.default_dtype": "the default dtype",
    "depends_on": "what depends_on declares",
    "subclasses": "a class that it finds by __subclasses__",
    "open files": "the files that it holds open",
    "imported code": "the code that it imports",
}
_NOUNS = {
    inputs.FOLDER: "the listing of the folder",
    inputs.MATCHES: "the set of files for",
    inputs.LINK: "the link",
    inputs.VARIABLE: "the environment variable",
    inputs.PACKAGE: "the package",
    inputs.LOOKUP: "the definition of",
    inputs.RANDOM_STATE: "the seed or position of",
}


class Change(NamedTuple):
    text: str
    pattern: str | None


def of_context(name: str) -> Change:
    if name == "unobserved":
        return Change("its last run was not observed", None)
    if name == "loaded":
        return Change("an input changed after this process had loaded it", None)
    return Change(
        f"{_CONTEXT.get(name, f'the setting {name}')} changed", name if "." in name else None
    )


def _may_be_ignored(key: bytes) -> bool:
    """Whether to suggest an `ignore` pattern: never for code, or a file that may be weights."""
    kind, name = key[:1], inputs.name_in(key)
    if kind in (inputs.FILE, inputs.MADE, inputs.LINK):
        try:
            with open(name, "rb") as file:
                start = file.read(4096)
        except OSError:
            return False
        is_code = name.endswith(tuple(map(os.fsencode, SOURCE_SUFFIXES))) or start[:2] == b"#!"
        return b"\0" not in start and not is_code
    return kind not in (inputs.PACKAGE, inputs.LOOKUP, inputs.DATABASE_LOG, inputs.MATCHES)


def of_input(key: bytes, recorded: Inputs) -> Change:
    kind, name = key[:1], inputs.name_in(key)
    shown = inputs.shown(name) if kind in inputs.PATH_KINDS else os.fsdecode(name)
    shown = shown if shown.isprintable() else ascii(shown)
    if kind == inputs.IGNORED:
        text = f"{shown} is no longer ignored"
    elif kind == inputs.OUTPUT:
        text = f"{shown}, which it writes, {'changed' if os.path.exists(name) else 'is gone'}"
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
    return Change(text, inputs.pattern_for(key) if _may_be_ignored(key) else None)


def line(name: str, changes: list[Change]) -> str:
    changes = list(dict.fromkeys(changes))
    more = " (and more)" if len(changes) > MAX_NAMED else ""
    text = f"{name} misses the cache; {', '.join(c.text for c in changes[:MAX_NAMED])}{more}"
    patterns = list(dict.fromkeys(change.pattern for change in changes if change.pattern))
    if more or not all(change.pattern for change in changes):
        return text
    return f"{text}. If that cannot change the result: configure(ignore={patterns!r})"
