"""Finds the keys to repair in a scanned pickle, and rewrites just those strings."""

import pickle
import struct
from collections.abc import Iterable
from typing import Any

from ..._core import plain_key
from ..._torch.state_dicts import METADATA
from ..compilation import KEY
from .pickle_scan import FormatError, Item, Scan


def renames_of(keys: Iterable[str]) -> dict[str, str]:
    """Return the keys that change. Raise if two would become one."""
    sources: dict[str, str] = {}
    for key in keys:
        if (other := sources.setdefault(plain_key(key), key)) != key:
            raise FormatError(
                f"the keys {other!r} and {key!r} would both become {plain_key(key)!r}"
            )
    return {key: name for name, key in sources.items() if key != name}


def _metadata_of(item: Item) -> Item | None:
    return item.state.get(METADATA) if item.state else None


def _is_noted_plain(metadata: Item | None) -> bool:
    """Our own state_dict() wrote it, so such a segment is a real child's name."""
    return metadata is not None and any(local.get(KEY) for _, local in metadata.pairs)


def _holds_object(value: Item) -> bool:
    """A tensor or array, or an optimizer's state for one. Settings by parameter name are not."""
    return value.kind == "call" or any(inner.kind == "call" for _, inner in value.pairs[:100])


def _repair_texts(texts: list[Item], repaired: dict[Item, str]) -> None:
    names = renames_of(text.value for text in texts)
    repaired.update({text: names[text.value] for text in texts if text.value in names})


def find_renames(scan: Scan) -> tuple[dict[Item, str], dict[Item, str]]:
    """The new text for each use of a key, and for each use of a module's path in metadata."""
    keys: dict[Item, str] = {}
    paths: dict[Item, str] = {}
    done: set[Item | None] = {None}
    for item in scan.items:
        if not (item.pairs or item.state):
            continue
        metadata = _metadata_of(item)
        if metadata not in done and not _is_noted_plain(metadata):
            assert metadata is not None
            done.add(metadata)
            for path, _ in metadata.pairs:
                if (
                    path.kind == "text"
                    and (name := plain_key(path.value, of_module=True)) != path.value
                ):
                    paths[path] = name
        named = [(key, value) for key, value in item.pairs if key.kind == "text"]
        is_prefixed = any(plain_key(k.value) != k.value and _holds_object(v) for k, v in named)
        if is_prefixed and not _is_noted_plain(metadata):
            _repair_texts([key for key, _ in named], keys)
        if (names := item.get("param_names")) not in done:  # an optimizer's, torch 2.6 and later
            assert names is not None
            done.add(names)
            _repair_texts([name for name in names.parts if name.kind == "text"], keys)
    return keys, paths


def _literal(text: str) -> bytes:
    encoded = text.encode("utf-8", "surrogatepass")
    return pickle.BINUNICODE + struct.pack("<I", len(encoded)) + encoded


def rewritten(data: Any, scan: Scan, renames: dict[Item, str]) -> bytes:
    """A string may be stored once and fetched again as a value, which must not change with it.
    Frames are optional and would have the wrong length, so they go."""
    edits = dict.fromkeys(scan.frames, b"")
    for item in scan.items:
        if item.kind == "text":
            pushed = renames.get(item.source, item.value) if item.source else item.value
            if (wanted := renames.get(item, item.value)) != pushed:
                edits[item.span] = _literal(wanted)
    pieces, at = [], scan.start
    for (start, end), replacement in sorted(edits.items()):
        pieces += [data[at:start], replacement]
        at = end
    return b"".join([*pieces, data[at : scan.end]])
