"""Tells which kind of checkpoint a file is, and reads it."""

import mmap
import struct
from pathlib import Path

from .checkpoint import Checkpoint, ForeignError, copy
from .json_files import MAX_JSON_BYTES, is_index, read_index, read_safetensors
from .stable_baselines import is_agent, read_agent
from .torch_files import is_legacy, read_pickles, read_zip

_DISTRIBUTED = (
    "a torch.distributed.checkpoint folder cannot be repaired; convert it with "
    "torch.distributed.checkpoint.format_utils first"
)


def _read_distributed(view: mmap.mmap) -> Checkpoint:
    """Its data files are archives laid end to end, at offsets that this, its .metadata, lists."""
    found = read_pickles(view)
    obstacle = _DISTRIBUTED if found.renames else None
    return Checkpoint(
        "torch.distributed.checkpoint", found.renames, copy, obstacle=obstacle, has_weights=False
    )


def read(path: Path, *, plain_pickles: bool = False) -> Checkpoint:
    """The format is told by the content, whatever the extension, except for a shard index."""
    if is_index(path):
        return read_index(path)
    if path.suffix == ".distcp":
        raise ForeignError("it is part of a torch.distributed.checkpoint folder; name the folder")
    with open(path, "rb") as file:
        head = file.read(512)
        if not head:
            raise ForeignError("it is empty")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            if head[8:9] == b"{" and struct.unpack("<Q", head[:8])[0] <= MAX_JSON_BYTES:
                return read_safetensors(view)
            if head.startswith(b"PK\x03\x04"):
                return read_agent(file) if is_agent(file) else read_zip(file, head)
            if path.name == ".metadata" and head.startswith(b"\x80"):
                return _read_distributed(view)
            if is_legacy(head) or (plain_pickles and head.startswith(b"\x80")):
                return read_pickles(view)
    raise ForeignError("it is not a torch.save or safetensors file")
