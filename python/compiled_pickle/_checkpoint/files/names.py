"""Tells which strings of a file name a parameter or a module, and what each of them becomes."""

import re
from collections.abc import Iterable, Iterator

from ..._core import plain_key
from ..._torch.names import ORIGINAL

_MAX_DEPTH = 100  # of the module paths that are taken from one name
_NAME = re.compile(r"(?!/|.*://)[\w. /:|@+#\[\]-]+")  # but not an absolute path or a URL
_FILE_NAME = re.compile(r".*\.(pt|pth|ckpt|safetensors|npy|npz|dat|json|png)")
_LABELLED = re.compile(r"[^/:|]+")  # a name in "ema/NAME" or "NAME:exp_avg"
_LISTED = re.compile(r"""[^/:|,"'\s][^/:|,"']*""")  # one in "NAME, NAME" or in JSON, too
_SEGMENT = re.compile(rf"\b{ORIGINAL}\b")
_PATTERN_SYNTAX = re.compile(r"\\[.dw]|\.[*+(\[]|\*\.|[*$]$|^\^")
#: A pattern of the prefix alone is how a program strips it, and so is not matched.
_IN_PATTERN = re.compile(
    rf"""(?<![^.^(|*:]) {ORIGINAL} (?: \\\.(?=[\w(\[\\.]) | \.(?=[\w(\[\\*+]) )  # before a name
    | (?<=[\w)\]*+]) \\\. {ORIGINAL} (?=$|[|)$])  # after the last one""",
    re.VERBOSE,
)


def _is_pattern(text: str) -> bool:
    """A glob or a regular expression, such as PEFT's target_modules may be."""
    return bool(_PATTERN_SYNTAX.search(text)) and not re.search(r"(?<!\\)\s", text)


def _paths_to(name: str) -> Iterator[str]:
    """Yield "a", "a.b" and "a.b.c" for "a.b.c"."""
    segments = name.split(".", _MAX_DEPTH)
    return (".".join(segments[: count + 1]) for count in range(len(segments)))


class Renamer:
    """Gives the repaired form of any string, the same wherever in a file it stands.

    `keys` are the strings that are certainly names, such as the keys of tensors. They may have any
    characters, and are also found as the paths of their modules and within longer strings.
    """

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._known: dict[str, str] = {}
        for key in {key for key in keys if ORIGINAL in key}:
            self._known[key] = _LABELLED.sub(lambda part: plain_key(part[0]), key)
            for path in filter(key.__ne__, _paths_to(key)):
                if name := _LABELLED.sub(lambda part: plain_key(part[0], of_module=True), path):
                    self._known.setdefault(path, name)

    def __call__(self, text: str) -> str:
        if ORIGINAL not in text:
            return text
        if text in self._known:
            return self._known[text]
        if _is_pattern(text):
            return _IN_PATTERN.sub(
                "", _IN_PATTERN.sub("", text)
            )  # twice for a wrapper in a wrapper
        if _NAME.fullmatch(text) and not _FILE_NAME.fullmatch(text):
            return _LABELLED.sub(lambda part: plain_key(part[0], of_module=True) or part[0], text)
        return _LISTED.sub(lambda part: self._known.get(part[0], part[0]), text)

    def renames(self, texts: Iterable[str]) -> dict[str, str]:
        return {text: name for text in texts if (name := self(text)) != text}


def collision(keys: Iterable[str], renames: dict[str, str]) -> str | None:
    """Say which two keys of one mapping would become one, if any."""
    sources: dict[str, str] = {}
    for key in keys:
        name = renames.get(key, key)
        if (other := sources.setdefault(name, key)) != key:
            return f"the keys {other!r} and {key!r} would both become {name!r}"
    return None


def ambiguity(renames: dict[str, str]) -> str | None:
    """Say which pattern needs one repair as a glob and another as a regular expression, if any."""
    for text in renames:
        if f"{ORIGINAL}.*" in text or f"{ORIGINAL}.+" in text:
            return (
                f"{text!r} may be a glob or a regular expression; take the prefix out of it first"
            )
    return None


def _within_wrapper(name: str) -> str:
    """Return what follows the last prefix. Files of one model differ in what comes before it."""
    return _LABELLED.findall(f"{_SEGMENT.split(name)[-1]}.")[0].strip(".")


class Members:
    """Names of what is inside compiled modules, for telling whether two files describe the same."""

    def __init__(self, names: Iterable[str]) -> None:
        within = {"" if _is_pattern(name) else _within_wrapper(name) for name in names}
        self.names = within - {""}
        self.paths = {path for name in self.names for path in _paths_to(name)}
        #: A pattern, which is never run, or "encoder._orig_mod" may stand for any name.
        self._is_vague = "" in within

    def overlap(self, other: "Members") -> bool:
        if self._is_vague or other._is_vague:
            return True
        return not (self.names.isdisjoint(other.paths) and other.names.isdisjoint(self.paths))


def _squashed(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def disguise(texts: Iterable[str], renames: dict[str, str]) -> str | None:
    """Say which string spells a renamed name without its dots, as some EMA classes do, if any."""
    suspects = [text for text in texts if ORIGINAL in text and text not in renames]
    if not suspects:
        return None
    spellings = set(map(_squashed, Members(renames).paths)) - {""}
    for text in suspects:
        rest = text.rpartition(ORIGINAL)[2]
        if "." not in rest and _squashed(rest) in spellings:
            return f"{text!r} holds a parameter's name in a spelling that cannot be repaired"
    return None
