"""Tells which kind of checkpoint a file is, and reads it."""

import mmap
import struct
from pathlib import Path
from typing import NoReturn

from ..._torch.names import ORIGINAL
from .checkpoint import Checkpoint, ForeignError
from .json_files import MAX_JSON_BYTES, is_index, read_index, read_safetensors
from .pickle_scan import FormatError
from .torch_files import LEGACY_MAGIC, read_pickles, read_zip


def _refuse_distributed(path: Path) -> NoReturn:
    """Its data files are archives laid end to end, at offsets that its .metadata lists."""
    is_prefixed = path.name == ".metadata" and f"{ORIGINAL}.".encode() in path.read_bytes()
    raise (FormatError if is_prefixed else ForeignError)(
        "a torch.distributed.checkpoint folder cannot be repaired; convert it with "
        "torch.distributed.checkpoint.format_utils first"
    )


def read(path: Path, *, plain_pickles: bool = False) -> Checkpoint:
    """The format is told by the content, whatever the extension, except for a shard index."""
    if is_index(path):
        return read_index(path)
    if path.suffix == ".distcp" or path.name == ".metadata":
        _refuse_distributed(path)
    with open(path, "rb") as file:
        head = file.read(512)
        if not head:
            raise ForeignError("it is empty")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            if head[8:9] == b"{" and struct.unpack("<Q", head[:8])[0] <= MAX_JSON_BYTES:
                return read_safetensors(view)
            if head.startswith(b"PK\x03\x04"):
                return read_zip(file, head)
            is_legacy = LEGACY_MAGIC.to_bytes(10, "little") in head[:32]
            if is_legacy or (plain_pickles and head.startswith(b"\x80")):
                return read_pickles(view)
    raise ForeignError("it is not a torch.save or safetensors file")
