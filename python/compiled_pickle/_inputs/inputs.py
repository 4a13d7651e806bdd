"""The kinds of input, and the check of whether each is as it was.

A set of inputs is a dict. Each key is a kind's byte followed by a name, and `digests.py` describes
the values.
"""

import contextlib
import functools
import glob
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping

from .. import _outside, _settings
from . import credentials, limits, lookups, packages, random_state
from .digests import NO_STAMP, digest, digest_in, file_digests, unknown
from .path_kinds import is_noisy_name

Inputs = dict[bytes, bytes]

FILE = bytes([_outside.KIND_FILE])
#: A file that something unobserved made during the run, which then read it. It may be missing.
MADE = bytes([_outside.KIND_MADE])
#: A file as the run left it.
OUTPUT = bytes([_outside.KIND_OUTPUT])
#: Whether a path is missing, a file or a folder.
PROBE = bytes([_outside.KIND_PROBE])
#: The names in a folder. After its path come those that the run wrote, each after a zero byte.
FOLDER = bytes([_outside.KIND_FOLDER])
LINK = b"L"
#: A file that may hold a secret, by a slow digest. Its path is followed by a zero byte and a salt.
SECRET = b"V"
#: What SQLite has not yet moved from its write-ahead log into a database.
DATABASE_LOG = b"W"
#: The paths that match a pattern which was declared.
MATCHES = b"G"
#: An environment variable. If it may hold a secret, a zero byte and a salt follow its name.
VARIABLE = b"E"
VARIABLE_NAMES = b"N"
PACKAGE = b"K"
#: Where a global random generator stood, if it was seeded.
RANDOM_STATE = b"R"
#: A class, function or other global of the user's that the run found by name, as `module.name`.
LOOKUP = b"C"
#: One of `sys.argv` by its index, or all of them.
ARGUMENT = b"A"
#: An `ignore` pattern that kept something out of the record, which holds only under that pattern.
IGNORED = b"I"
#: A key without a name, which says that some inputs are unknown. It never matches.
INCOMPLETE = b"U"

PATH_KINDS = FILE + MADE + OUTPUT + PROBE + FOLDER + LINK + SECRET + DATABASE_LOG + MATCHES
NAMED_KINDS = PATH_KINDS + VARIABLE + PACKAGE


def name_in(key: bytes) -> bytes:
    return key[1:].partition(b"\0")[0]


def merge(inputs: Inputs, more: Inputs) -> None:
    """Add `more`. An input that was seen in two states can never be matched."""
    shared = inputs.keys() & more.keys()
    differing = [key for key in shared if digest_in(inputs[key]) != digest_in(more[key])]
    inputs.update(more)
    inputs.update((key, unknown()) for key in differing if key[:1] != OUTPUT)


def outputs_in(inputs: Inputs) -> list[bytes]:
    return [key for key in inputs if key[0] == _outside.KIND_OUTPUT]


def rebased(inputs: Inputs, old: bytes, new: bytes) -> Inputs:
    """Return inputs whose paths are relative to `old`, for use in the working folder `new`."""
    if old == new:
        return inputs
    return {
        key[:1] + os.path.join(old, key[1:]) if key[:1] in PATH_KINDS else key: value
        for key, value in inputs.items()
    }


def working_folder() -> bytes:
    try:
        return os.getcwdb()
    except OSError:  # it has been removed
        return b"/"


def shown(path: bytes) -> str:
    """Return a path as the user would type it here."""
    here = os.path.join(working_folder(), b"")
    whole = os.path.normpath(os.path.join(here, path))
    return os.fsdecode((whole + b"/").removeprefix(here).rstrip(b"/") or b".")


def pattern_for(key: bytes) -> str | None:
    """Return the `ignore` pattern that leaves this input out."""
    kind, name = key[:1], name_in(key)
    if kind in PATH_KINDS:
        return f"file:{shown(name)}"
    if kind in (VARIABLE, VARIABLE_NAMES):
        return f"env:{os.fsdecode(name) or '*'}"
    if kind in (RANDOM_STATE, LOOKUP):
        return os.fsdecode(name).partition(":")[0]
    if kind == ARGUMENT:
        return "sys.argv"
    return f"package:{os.fsdecode(name)}" if kind == PACKAGE else None


@functools.lru_cache(maxsize=256)
def matcher(pattern: str) -> Callable[[str], object]:
    text = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    return re.compile(text, re.DOTALL).fullmatch


class Ignored:
    """The `ignore` patterns that are in force, and which of them have matched."""

    def __init__(self) -> None:
        self._patterns: dict[str, list[tuple[str, Callable[[str], object]]]] = {}
        for pattern in _settings.current.ignore:
            prefix, _, rest = pattern.partition(":")
            if prefix == "file":
                rest = os.path.normpath(os.path.expanduser(rest))
            elif prefix == pattern:
                prefix, rest = "", pattern
            self._patterns.setdefault(prefix, []).append((pattern, matcher(rest)))
        self.has_files = "file" in self._patterns
        self.has_any = bool(self._patterns)
        self.used: set[str] = set()

    def _matches(self, prefix: str, *names: str) -> bool:
        for pattern, matches in self._patterns.get(prefix, ()):
            if any(map(matches, names)):
                self.used.add(pattern)
                return True
        return False

    def path(self, path: bytes, *, is_folder: bool = False) -> bool:
        if not self.has_files:
            return False
        whole = os.fsdecode(os.path.normpath(os.path.join(working_folder(), path)))
        names = [whole, shown(path), os.fsdecode(path)]
        return self._matches("file", *names, *(f"{name}/" for name in names if is_folder))

    def among(self, paths: Iterable[bytes]) -> list[bytes]:
        return list(filter(self.path, paths)) if self.has_files else []

    def __call__(self, key: bytes) -> bool:
        kind, name = key[:1], name_in(key)
        if kind in PATH_KINDS:
            return self.path(name, is_folder=kind == FOLDER)
        if kind in (VARIABLE, VARIABLE_NAMES):
            return self._matches("env", os.fsdecode(name))
        if kind in (RANDOM_STATE, LOOKUP, ARGUMENT):
            return self._matches("", str(pattern_for(key)))
        if kind != PACKAGE or "package" not in self._patterns:
            return False
        text = os.fsdecode(name)
        distribution = packages.identify(text).distribution or text
        spellings = (distribution.replace("_", "-"), distribution.replace("-", "_"))
        return self._matches("package", text, distribution, *spellings, distribution.lower())

    def inputs(self) -> Inputs:
        return {IGNORED + os.fsencode(pattern): digest(b"") + NO_STAMP for pattern in self.used}


def digest_of_names(names: Iterable[bytes]) -> bytes:
    return digest(b"\0".join(sorted(names)))


def digest_of_listing(folder: bytes, names: Iterable[bytes], ignored: Ignored | None) -> bytes:
    counted = [name for name in names if not is_noisy_name(name, folder)]
    if ignored is not None and ignored.has_files:
        counted = [name for name in counted if not ignored.path(os.path.join(folder, name))]
    return digest_of_names(counted)


def digest_of_variable(salted: bytes, environment: Mapping[str, str]) -> bytes:
    name, _, salt = salted.partition(b"\0")
    value = environment.get(os.fsdecode(name))
    content = b"" if value is None else b"=" + os.fsencode(value)
    return credentials.slow_digest(content, salted) if salt else digest(content)


def digest_of_variable_names(environment: Mapping[str, str]) -> bytes:
    names = (name for name in environment if not credentials.is_session_variable(name))
    return digest_of_names(os.fsencode(n) for n in names if not credentials.is_credential(n))


def _digest_of_secret(salted: bytes) -> bytes:
    path, _, salt = salted.partition(b"\0")
    with open(path, "rb") as file:
        content = file.read(credentials.MAX_SECRET_SIZE + 1)
    return credentials.slow_digest(credentials.without_credentials(content), salt)


def matches_of(pattern: bytes) -> list[bytes]:
    """Return the files that a declared path, folder or pattern stands for."""
    files = []
    for match in [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True):
        if not os.path.isdir(match):
            files.append(match)
        for folder, folders, names in os.walk(match):
            folders[:] = [name for name in folders if not is_noisy_name(name, folder)]
            files += [
                os.path.join(folder, name) for name in names if not is_noisy_name(name, folder)
            ]
    return sorted(set(files))


def measure(key: bytes) -> bytes:
    """Return the digest that an input has now, for the kinds that have no stamp."""
    kind, name = key[:1], key[1:]
    with contextlib.suppress(OSError):
        if kind == VARIABLE:
            return digest_of_variable(name, os.environ)
        if kind == VARIABLE_NAMES:
            return digest_of_variable_names(os.environ)
        if kind == PACKAGE:
            return packages.identify(os.fsdecode(name)).digest
        if kind == LINK:
            return digest(os.readlink(name) if os.path.islink(name) else b"")
        if kind == SECRET:
            return _digest_of_secret(name)
        if kind == DATABASE_LOG:
            return file_digests([name + b"-wal"]).get(name + b"-wal", digest(b""))
        if kind == MATCHES:
            # Without their common folder, so that the project can move.
            start = len(os.path.dirname(re.split(rb"[*?[]", name)[0]))
            return digest_of_names(match[start:] for match in matches_of(name))
        if kind == RANDOM_STATE:
            return random_state.position_of(os.fsdecode(name)).digest
        if kind == LOOKUP:
            return lookups.digest_of(name)
        if kind == ARGUMENT:
            return digest(ascii(sys.argv[int(name) :][:1] if name else sys.argv[1:]).encode())
        if kind == IGNORED and os.fsdecode(name) in _settings.current.ignore:
            return digest(b"")
    return digest_in(unknown())


def measured(*keys: bytes) -> Inputs:
    return {key: measure(key) + NO_STAMP for key in keys}


def _holds(key: bytes, recorded: bytes) -> bool:
    if key[:1] != FOLDER:
        return measure(key) == recorded
    folder, *written = key[1:].split(b"\0")
    try:
        names = set(os.listdir(folder)).difference(written)
    except OSError:
        return False
    return any(digest_of_listing(folder, names, each) == recorded for each in (None, Ignored()))


class Changes:
    """Finds which of `inputs` have changed, stopping after `most` that are not ignored. Files that
    were only touched get their new stamps in `inputs`."""

    def __init__(self, inputs: Inputs, most: int | None = None) -> None:
        self.counted: list[bytes] = []
        self.ignored: list[bytes] = []
        is_ignored = Ignored()

        def on_change(key: bytes) -> bool:
            (self.ignored if is_ignored(key) else self.counted).append(key)
            return most is None or len(self.counted) < most

        self.restamped = _outside.find_changes(inputs, _holds, on_change, limits.MAX_FILE_SIZE)
