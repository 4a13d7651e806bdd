"""The files that list their keys in JSON: safetensors, and the index of a sharded model."""

import json
import mmap
import struct
from pathlib import Path
from typing import Any

from .checkpoint import Checkpoint, ForeignError, splice
from .pickle_repair import renames_of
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
    renames = renames_of(tensors)
    if "__metadata__" in renames.values():
        raise FormatError("one of its keys would become '__metadata__'")
    text = json.dumps({renames.get(k, k): v for k, v in header.items()}, separators=(",", ":"))
    padded = (text + " " * (-len(text) % 8)).encode()
    return Checkpoint(
        "safetensors", renames, splice(0, end, struct.pack("<Q", len(padded)) + padded)
    )


def _parse_index(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise FormatError("it is over the limit of 100 MB for an index")
    index = _parse_json(path.read_bytes(), "JSON")
    if not isinstance(index, dict) or not isinstance(index.get("weight_map"), dict):
        raise ForeignError("it has no weight_map")
    for shard in index["weight_map"].values():
        if not isinstance(shard, str) or Path(shard).name != shard or not shard.isprintable():
            raise FormatError(f"its shard {shard!r} is not the name of a file beside it")
    return index


def shards_of(index: Path) -> list[str]:
    return list(dict.fromkeys(_parse_index(index)["weight_map"].values()))


def read_index(path: Path) -> Checkpoint:
    index = _parse_index(path)
    renames = renames_of(index["weight_map"])
    index["weight_map"] = {renames.get(k, k): shard for k, shard in index["weight_map"].items()}
    text = f"{json.dumps(index, indent=2)}\n"
    return Checkpoint("shard index", renames, splice(0, path.stat().st_size, text.encode()))


def is_index(path: Path) -> bool:
    return ".index." in path.name and path.suffix == ".json"
