"""The files that list their keys in JSON: safetensors, and the index of a sharded model."""

import json
import mmap
import struct
from pathlib import Path
from typing import Any

from . import names
from .checkpoint import Checkpoint, ForeignError, splice
from .pickle_scan import FormatError

MAX_JSON_BYTES = 100_000_000  # the limit of the safetensors format


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) != len(pairs):
        raise ValueError("a key appears twice")
    return dict(pairs)


def _parse_json(data: bytes, what: str) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_unique_keys)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"its {what} is truncated or damaged ({error})") from error


def _repaired_notes(
    notes: dict[str, Any], rename: names.Renamer
) -> tuple[dict[str, Any], str | None]:
    """Return a file's metadata with its names repaired, and which of its keys collide, if any."""

    def repaired(value: Any) -> Any:
        return rename(value) if isinstance(value, str) else value

    new = {
        rename(key): list(map(repaired, value)) if isinstance(value, list) else repaired(value)
        for key, value in notes.items()
    }
    return new, names.collision(notes, rename.renames(notes))


def read_safetensors(view: mmap.mmap) -> Checkpoint:
    end = 8 + struct.unpack("<Q", view[:8])[0]
    header = _parse_json(view[8:end], "header")
    tensors = {key: entry for key, entry in header.items() if key != "__metadata__"}
    for entry in tensors.values():
        match entry:
            case {"data_offsets": [int(), int(stop)]} if end + stop <= len(view):
                pass
            case _:
                raise FormatError("it is truncated or damaged: some of its tensors are missing")
    rename = names.Renamer(tensors)
    renames = rename.renames(tensors)
    obstacle = names.collision([*tensors, "__metadata__"], renames) or names.disguise(
        tensors, renames
    )
    if isinstance(notes := header.get("__metadata__"), dict):  # save_model lists tied weights here
        header["__metadata__"], found = _repaired_notes(notes, rename)
        obstacle = obstacle or found
    text = json.dumps({renames.get(k, k): v for k, v in header.items()}, separators=(",", ":"))
    padded = (text + " " * (-len(text) % 8)).encode()
    write = splice(0, end, struct.pack("<Q", len(padded)) + padded)
    return Checkpoint("safetensors", renames, write, obstacle=obstacle)


def _parse_index(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise FormatError("it is over the limit of 100 MB for an index")
    index = _parse_json(path.read_bytes(), "JSON")
    if not isinstance(index, dict) or not isinstance(index.get("weight_map"), dict):
        raise ForeignError("it has no weight_map")
    return index


def is_below(shard: object) -> bool:
    """Whether an index's entry is the path of a file in its own folder, or in a subfolder."""
    if not isinstance(shard, str) or not shard.isprintable():
        return False
    path = Path(shard)
    return bool(path.name) and not path.is_absolute() and ".." not in path.parts


def shards_of(index: Path) -> list[str]:
    shards = _parse_index(index)["weight_map"].values()
    return list(dict.fromkeys(s for s in shards if isinstance(s, str) and s.isprintable()))


def read_index(path: Path) -> Checkpoint:
    index = _parse_index(path)
    places = index["weight_map"]
    for shard in places.values():
        if not is_below(shard):
            raise FormatError(f"its shard {shard!r} is not a file in its own folder")
    rename = names.Renamer(places)
    renames = rename.renames(places)
    obstacle = names.collision(places, renames) or names.disguise(places, renames)
    index["weight_map"] = {renames.get(key, key): shard for key, shard in places.items()}
    if isinstance(notes := index.get("metadata"), dict):
        index["metadata"], found = _repaired_notes(notes, rename)
        obstacle = obstacle or found
    write = splice(0, path.stat().st_size, f"{json.dumps(index, indent=2)}\n".encode())
    return Checkpoint("shard index", renames, write, obstacle=obstacle)


def is_index(path: Path) -> bool:
    return ".index." in path.name and path.suffix == ".json"
