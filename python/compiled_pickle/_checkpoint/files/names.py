"""Tells which strings of a file name a parameter or a module, and what each of them becomes."""

import functools
import re
from collections.abc import Iterable, Iterator

from ..._core import plain_key
from ..._torch.names import ORIGINAL
from . import patterns

_MAX_DEPTH = 100  # of the module paths that are taken from one name
_LABELLED = re.compile(r"[^/:|]+")  # a name in "ema/NAME" or "NAME:exp_avg"
_LABEL = re.compile(r"[\w.@+#\[\]-]+")
_PATH = re.compile(r"/.*|.*://.*|.*\.(pt|pth|ckpt|safetensors|npy|npz|dat|json|png)")
_BRACKETED = re.compile(r"\s*[\[{(].*[\]})]\s*", re.DOTALL)  # JSON, or a list as Python prints it
_QUOTED = re.compile(r"""(["'])([^"']*)\1""")
_SEGMENT = re.compile(rf"\b{ORIGINAL}\b")


def _paths_to(name: str) -> Iterator[str]:
    """Yield "a", "a.b" and "a.b.c" for "a.b.c"."""
    segments = name.split(".", _MAX_DEPTH)
    return (".".join(segments[: count + 1]) for count in range(len(segments)))


def _endings(name: str) -> Iterator[str]:
    """Yield the name as each module above its last wrapper knows it."""
    segments = name.split(".", _MAX_DEPTH)
    endings = (".".join(segments[count:]) for count in range(len(segments)))
    return (ending for ending in endings if ORIGINAL in ending)


def _plain_path(path: str) -> str:
    """Return a module path without the prefix. The prefix alone stays: programs strip with it."""
    return plain_key(path, of_module=True) or path


def looks_like_name(text: str) -> bool:
    return all(map(_LABEL.fullmatch, _LABELLED.findall(text))) and not _PATH.fullmatch(text)


class Renamer:
    """Gives the repaired form of any string, the same wherever in a file it stands.

    A string changes only if it is, names or matches one of `names`: the strings that are certainly
    names, such as the keys of tensors. Those may have any characters. `modules` are the paths of
    further modules, and `beside` are the names that other files of the checkpoint define.
    """

    def __init__(
        self, names: Iterable[str], beside: Iterable[str] = (), modules: Iterable[str] = ()
    ) -> None:
        keys = {name for name in names if ORIGINAL in name}
        self.names = frozenset(keys.union(path for path in modules if ORIGINAL in path))
        self.unmatched: set[str] = set()
        self._beside = beside
        self._repaired = {k: _LABELLED.sub(lambda part: plain_key(part[0]), k) for k in keys}

    @functools.cached_property
    def _paths(self) -> set[str]:
        """The prefixed paths of all known parameters, and of the modules that lead to them."""
        parts = {
            part for name in self.names.union(self._beside) for part in _LABELLED.findall(name)
        }
        return {path for part in parts for path in _paths_to(part) if ORIGINAL in path}

    @functools.cached_property
    def _known_endings(self) -> set[str]:
        return {ending for path in self._paths for ending in _endings(path)}

    @functools.cached_property
    def _listing(self) -> str:
        return "\0".join(self._paths)

    def _is_known(self, name: str) -> bool:
        """Whether `name` is a known path, or part of one. Files of one model differ in what comes
        before a name, such as DDP's "module.", and a program may select by part of a name."""
        return (
            name in self._paths
            or name in self._known_endings
            or any(ending in self._paths for ending in _endings(name) if ending != ORIGINAL)
            or name in self._listing
        )

    def _repair_name(self, text: str) -> str:
        """Repair a name, a name with labels, or a comma-separated list of either."""
        members = [member.strip() for member in text.split(",")]
        if len(members) > 1:
            if not all("." in member and looks_like_name(member) for member in members if member):
                return text
            return re.sub(r"[^,\s]+", lambda member: self._repair(member[0]), text)
        parts = _LABELLED.findall(text)
        names = [part for part in parts if _plain_path(part) != part]
        if not looks_like_name(text):  # only a known name may have a space, or the like
            rest = "/".join("name" if part in self._known_endings else part for part in parts)
            if _PATH.fullmatch(text):
                return text
            if not looks_like_name(rest):
                if names:
                    self.unmatched.add(text)
                return text
        if not all(map(self._is_known, names)):
            self.unmatched.add(text)
            return text
        return _LABELLED.sub(lambda part: _plain_path(part[0]), text)

    def _repair(self, text: str) -> str:
        if ORIGINAL not in text:
            return text
        if text in self._repaired:
            return self._repaired[text]
        if _BRACKETED.fullmatch(text) and _QUOTED.search(text):
            return _QUOTED.sub(lambda q: f"{q[1]}{self._repair(q[2])}{q[1]}", text)
        if not patterns.is_pattern(text):
            return self._repair_name(text)
        plain = patterns.without_prefix(text)
        if plain == text or patterns.matches_any(text, self._known_endings):
            return plain
        self.unmatched.add(text)
        return text

    def renames(self, texts: Iterable[str]) -> dict[str, str]:
        """Return those of the strings that change, each with what it becomes."""
        prefixed = dict.fromkeys(text for text in texts if ORIGINAL in text)
        with patterns.time_limit():
            return {text: name for text in prefixed if (name := self._repair(text)) != text}


def extends(key: str, names: set[str]) -> bool:
    """Whether a key is one of the names with more segments, as "NAME.scale" is."""
    return not names.isdisjoint(_paths_to(key)) and looks_like_name(key)


def collision(keys: Iterable[str], renames: dict[str, str]) -> str | None:
    """Say which two keys of one mapping would become one, if any."""
    sources: dict[str, str] = {}
    for key in keys:
        name = renames.get(key, key)
        if (other := sources.setdefault(name, key)) != key:
            return f"the keys {other!r} and {key!r} would both become {name!r}"
    return None


def ambiguous_pattern(renames: dict[str, str]) -> str | None:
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
        within = {"" if patterns.is_pattern(name) else _within_wrapper(name) for name in names}
        self.names = within - {""}
        self.paths = {path for name in self.names for path in _paths_to(name)}
        #: A pattern, which is never run, or "encoder._orig_mod" may stand for any name.
        self._is_vague = "" in within

    def overlap(self, other: "Members") -> bool:
        if self._is_vague or other._is_vague:
            return True
        return not (self.names.isdisjoint(other.paths) and other.names.isdisjoint(self.paths))


def _letters_and_digits(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def disguised_name(texts: Iterable[str], renames: dict[str, str]) -> str | None:
    """Say which string spells a renamed name without its dots, as some EMA classes do, if any."""
    suspects = [text for text in texts if ORIGINAL in text and text not in renames]
    if not suspects:
        return None
    spellings = set(map(_letters_and_digits, Members(renames).paths)) - {""}
    for text in suspects:
        rest = text.rpartition(ORIGINAL)[2]
        if "." not in rest and _letters_and_digits(rest) in spellings:
            return f"{text!r} holds a parameter's name in a spelling that cannot be repaired"
    return None
