"""Files that are not checkpoints, but may list the names in one: settings and plain pickles.

Only the names are edited, so their layout, comments and line ends stay.
"""

import json
import mmap
import re
from pathlib import Path

from ..._torch.names import ORIGINAL
from . import names, pickle_scan, pickled_models
from .checkpoint import Checkpoint, splice
from .json_files import MAX_JSON_BYTES
from .torch_files import read_pickles

_NAME = r"[\w.*-]+"
_QUOTED = r'"(?:[^"\\\n]|\\.)*"'
#: By suffix, the stretches of text that may be a name.
_SCALARS = {
    ".json": _QUOTED,
    ".toml": rf"{_QUOTED}|'[^'\n]*'",
    **dict.fromkeys(
        [".yaml", ".yml"],
        rf"{_QUOTED}|'[^'\n]*'|#[^\r\n]*|(?<![^\s\[{{,\ufeff]){_NAME}(?=[ \t]*(?:[\]}},:#\r]|$))",
    ),
    ".txt": rf"(?<![^\r\n\ufeff]){_NAME}(?=[ \t]*(?:\r|$))",
}
_ASSIGNMENT = re.compile(r"[ \t]*[:=]")
_STAYS_A_STRING = re.compile(r"[\w.-]*\.[A-Za-z_]{4}[\w.*-]*|[A-Za-z_]\w*\.[\w.*-]+")


def _value_of(scalar: str) -> str:
    if scalar.startswith('"') and "\\" in scalar:
        try:
            return json.loads(scalar)
        except ValueError:  # an escape that only YAML or TOML has
            return ""
    return scalar[1:-1] if scalar[0] in "\"'" else scalar


def _spelled(name: str, scalar: str, suffix: str) -> str:
    """Quote `name` as `scalar` was. Unquoted, YAML would take the module "0" for a number."""
    if scalar[0] == "'":
        return f"'{name}'"
    if scalar[0] != '"' and (suffix == ".txt" or _STAYS_A_STRING.fullmatch(name)):
        return name
    return json.dumps(name, ensure_ascii=scalar.isascii())


def read_text(data: bytes, suffix: str) -> Checkpoint:
    rename = names.Renamer()
    text = data.decode("utf-8", "surrogateescape")
    renames: dict[str, str] = {}
    keys: list[str] = []

    def repaired(scalar: re.Match[str]) -> str:
        value = _value_of(scalar[0])
        if _ASSIGNMENT.match(text, scalar.end()):
            keys.append(value)
        if (name := rename(value)) == value:
            return scalar[0]
        renames[value] = name
        return _spelled(name, scalar[0], suffix)

    new = re.sub(_SCALARS[suffix], repaired, text, flags=re.MULTILINE)
    write = splice(0, len(data), new.encode("utf-8", "surrogateescape"))
    obstacle = names.collision(keys, renames) or names.ambiguity(renames)
    return Checkpoint("text", renames, write, obstacle=obstacle, has_weights=False)


def read(path: Path) -> Checkpoint | None:
    """Return None for a file of any other kind, and for one that has no prefixed name."""
    suffix, size = path.suffix.lower(), path.stat().st_size
    with open(path, "rb") as file:
        is_pickle = file.read(1) == b"\x80" and size <= pickle_scan.MAX_BYTES
        if not (is_pickle or (suffix in _SCALARS and 0 < size <= MAX_JSON_BYTES)):
            return None
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            if all(view.find(mark) < 0 for mark in (ORIGINAL.encode(), *pickled_models.MARKS)):
                return None
            try:
                found = read_pickles(view) if is_pickle else read_text(view[:], suffix)
            except pickle_scan.FormatError:
                return None
    return found if found.renames or found.model_names else None
