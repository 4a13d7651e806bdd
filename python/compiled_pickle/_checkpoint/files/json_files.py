"""The files that list their keys in JSON: safetensors, and the index of a sharded model."""

import json
import struct
from pathlib import Path
from typing import Any, BinaryIO

from . import names, streams
from .checkpoint import Checkpoint
from .errors import ForeignError, FormatError, LimitError

MAX_JSON_BYTES = 100_000_000  # the limit of the safetensors format
_METADATA = "__metadata__"


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) != len(pairs):
        raise ValueError("a key appears twice")
    return dict(pairs)


def _parse_json(data: bytes, what: str) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_unique_keys)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"its {what} is truncated or damaged ({error})") from error


def _strings_in(value: Any) -> list[str]:
    members = value if isinstance(value, list) else [value]
    return [member for member in members if isinstance(member, str)]


def _repair(
    format: str, keys: dict[str, Any], metadata: Any, beside: frozenset[str]
) -> tuple[Checkpoint, Any]:
    """Return what the keys of a file's tensors become, and its metadata with the names repaired.

    A metadata key whose value names a tensor is a name too: that is how tied weights are listed.
    """
    fields = metadata if isinstance(metadata, dict) else {}
    tied = [key for key, value in fields.items() if isinstance(value, str) and value in keys]
    renamer = names.Renamer([*keys, *tied], beside)
    renames = renamer.renames(keys)
    noted = renamer.renames(
        [*fields, *(s for value in fields.values() for s in _strings_in(value))]
    )

    def repaired(value: Any) -> Any:
        return noted.get(value, value) if isinstance(value, str) else value

    new = {
        repaired(key): list(map(repaired, value)) if isinstance(value, list) else repaired(value)
        for key, value in fields.items()
    }
    checkpoint = Checkpoint(
        format,
        renames or noted,
        streams.copy,
        obstacle=names.collision([*keys, _METADATA], renames)
        or names.disguised_name(keys, renames)
        or names.collision(fields, noted),
        names=renamer.names,
        unmatched=frozenset(renamer.unmatched),
    )
    return checkpoint, new or metadata


def read_safetensors(file: BinaryIO, beside: frozenset[str]) -> Checkpoint:
    size, end = streams.size_of(file), 8 + struct.unpack("<Q", streams.read_at(file, 0, 8))[0]
    header = _parse_json(file.read(end - 8), "header")
    tensors = {key: entry for key, entry in header.items() if key != _METADATA}
    for entry in tensors.values():
        match entry:
            case {"data_offsets": [int(), int(stop)]} if end + stop <= size:
                pass
            case _:
                raise FormatError("it is truncated or damaged: some of its tensors are missing")
    found, metadata = _repair("safetensors", tensors, header.get(_METADATA), beside)
    new = {found.renames.get(k, k): metadata if k == _METADATA else v for k, v in header.items()}
    text = json.dumps(new, separators=(",", ":"))
    padded = (text + " " * (-len(text) % 8)).encode()
    found.write = streams.editing([(0, end, struct.pack("<Q", len(padded)) + padded)])
    return found


def _parse_index(file: BinaryIO) -> dict[str, Any]:
    if (size := streams.size_of(file)) > MAX_JSON_BYTES:
        raise LimitError("it is over the limit of 100 MB for an index")
    index = _parse_json(streams.read_at(file, 0, size), "JSON")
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
    with streams.opened(index) as file:
        shards = _parse_index(file)["weight_map"].values()
    return list(dict.fromkeys(s for s in shards if isinstance(s, str) and s.isprintable()))


def read_index(file: BinaryIO, beside: frozenset[str]) -> Checkpoint:
    index = _parse_index(file)
    places = index["weight_map"]
    for shard in places.values():
        if not is_below(shard):
            raise FormatError(f"its shard {shard!r} is not a file in its own folder")
    found, metadata = _repair("shard index", places, index.get("metadata"), beside)
    index["weight_map"] = {found.renames.get(key, key): shard for key, shard in places.items()}
    if metadata is not None:
        index["metadata"] = metadata
    text = f"{json.dumps(index, indent=2)}\n"
    found.write = streams.editing([(0, streams.size_of(file), text.encode())])
    return found


def is_index(path: Path) -> bool:
    return ".index." in path.name and path.suffix == ".json"
