"""Tells which kind of checkpoint a file is, and reads it."""

import dataclasses
import struct
from pathlib import Path
from typing import BinaryIO

from . import streams
from .checkpoint import Checkpoint
from .errors import ForeignError
from .json_files import MAX_JSON_BYTES, is_index, read_index, read_safetensors
from .stable_baselines import is_agent, read_agent
from .torch_files import is_legacy, read_pickles, read_zip

_DISTRIBUTED = (
    "a torch.distributed.checkpoint folder cannot be repaired; convert it with "
    "torch.distributed.checkpoint.format_utils first"
)


def _read_distributed(file: BinaryIO, beside: frozenset[str]) -> Checkpoint:
    """Read a distributed checkpoint's .metadata. It lists offsets into the data files, which are
    archives laid end to end, so the checkpoint cannot be repaired."""
    found = read_pickles(file, beside)
    return dataclasses.replace(
        found,
        format="torch.distributed.checkpoint",
        write=streams.copy,
        obstacle=_DISTRIBUTED if found.renames else None,
        has_weights=False,
    )


def read(
    path: Path, file: BinaryIO, beside: frozenset[str] = frozenset(), *, plain_pickles: bool = False
) -> Checkpoint:
    """Read a checkpoint. Its content decides the format, except for a shard index.

    Args:
        beside: The names that other files of the same checkpoint define.
    """
    if is_index(path):
        return read_index(file, beside)
    if path.suffix == ".distcp":
        raise ForeignError("it is part of a torch.distributed.checkpoint folder; name the folder")
    head = streams.read_at(file, 0, 512)
    if not head:
        raise ForeignError("it is empty")
    if head[8:9] == b"{" and struct.unpack("<Q", head[:8])[0] <= MAX_JSON_BYTES:
        return read_safetensors(file, beside)
    if head.startswith(b"PK\x03\x04"):
        return read_agent(file, beside) if is_agent(file) else read_zip(file, beside)
    if path.name == ".metadata" and head.startswith(b"\x80"):
        return _read_distributed(file, beside)
    if is_legacy(head) or (plain_pickles and head.startswith(b"\x80")):
        return read_pickles(file, beside)
    raise ForeignError("it is not a torch.save or safetensors file")
