"""Files that are not checkpoints, but may list the names in one: settings and plain pickles.

Only the names are edited, so their layout, comments and line ends stay.
"""

import json
import re
from pathlib import Path
from typing import BinaryIO

from ..._torch.names import ORIGINAL
from . import names, pickle_scan, streams
from .checkpoint import Checkpoint
from .errors import FormatError, LimitError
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


def read_text(data: bytes, suffix: str, beside: frozenset[str]) -> Checkpoint:
    text = data.decode("utf-8", "surrogateescape")
    scalars = re.compile(_SCALARS[suffix], re.MULTILINE)
    renamer = names.Renamer((), beside)
    renames = renamer.renames(_value_of(scalar[0]) for scalar in scalars.finditer(text))
    results = set(renames.values())
    keys: dict[str, None] = {}

    def repaired(scalar: re.Match[str]) -> str:
        value = _value_of(scalar[0])
        if (value in renames or value in results) and _ASSIGNMENT.match(text, scalar.end()):
            keys[value] = None
        return _spelled(renames[value], scalar[0], suffix) if value in renames else scalar[0]

    new = scalars.sub(repaired, text).encode("utf-8", "surrogateescape") if renames else data
    return Checkpoint(
        "text",
        renames,
        streams.editing([(0, len(data), new)]),
        obstacle=names.collision(keys, renames) or names.ambiguous_pattern(renames),
        has_weights=False,
        unmatched=frozenset(renamer.unmatched),
    )


def read(path: Path, file: BinaryIO, beside: frozenset[str]) -> Checkpoint | None:
    """Read a side file. Return None if it is of another kind, or has no prefixed string."""
    suffix, size = path.suffix.lower(), streams.size_of(file)
    if streams.read_at(file, 0, 1) == b"\x80":
        if size > pickle_scan.MAX_BYTES or not streams.holds(file, pickle_scan.MARKS):
            return None
        try:
            found = read_pickles(file, beside)
        except LimitError:
            raise
        except FormatError:
            return None
    elif suffix in _SCALARS and size <= MAX_JSON_BYTES and streams.holds(file, [ORIGINAL.encode()]):
        found = read_text(streams.read_at(file, 0, size), suffix, beside)
    else:
        return None
    return found if found.renames or found.unmatched or found.model_names else None
