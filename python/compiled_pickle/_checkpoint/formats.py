"""Reads the keys of each kind of checkpoint file, and writes a copy with them mended.

Tensors are never decoded: their bytes are copied as they are.
"""

import dataclasses
import io
import json
import mmap
import re
import shutil
import struct
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from .._torch.names import ORIGINAL
from . import pickle_repair, pickle_scan
from .pickle_repair import renames_of
from .pickle_scan import FormatError, Item, Scan

_COPY_BYTES = 4 << 20
_MAX_JSON_BYTES = 100_000_000  # the limit of the safetensors format
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_ITEM_SIZES = {
    **dict.fromkeys(["Bool", "Byte", "Char", "QInt8", "QUInt8", "QUInt4x2", "QUInt2x4"], 1),
    **dict.fromkeys(["Untyped"], 1),
    **dict.fromkeys(["Short", "Half", "BFloat16"], 2),
    **dict.fromkeys(["Int", "Float", "QInt32"], 4),
    **dict.fromkeys(["Long", "Double", "ComplexFloat"], 8),
    "ComplexDouble": 16,
}


class ForeignError(FormatError):
    """The file is not a checkpoint at all."""


def copy(source: BinaryIO, target: BinaryIO) -> None:
    shutil.copyfileobj(source, target, _COPY_BYTES)


@dataclasses.dataclass
class Checkpoint:
    format: str
    renames: dict[str, str]
    write: Callable[[BinaryIO, BinaryIO], None]  # from the original, at its start, to a new file
    scan: Scan | None = None


def _mend_pickle(data: Any, scan: Scan) -> tuple[dict[str, str], bytes]:
    keys, paths = pickle_repair.find_renames(scan)
    # Module paths follow from the keys, and are listed only if there is nothing else to say.
    renames = {item.value: name for item, name in (keys or paths).items()}
    return renames, pickle_repair.rewritten(data, scan, keys | paths) if renames else b""


def _splice(start: int, end: int, replacement: bytes) -> Callable[[BinaryIO, BinaryIO], None]:
    def write(source: BinaryIO, target: BinaryIO) -> None:
        target.write(source.read(start) + replacement)
        source.seek(end)
        copy(source, target)

    return write


def _replace_member(name: str, data: bytes) -> Callable[[BinaryIO, BinaryIO], None]:
    """Every other member keeps its offset: torch maps them into memory, aligned, and may compute
    where they lie. So the old pickle is blanked, and the new one goes at the end."""

    def write(source: BinaryIO, target: BinaryIO) -> None:
        copy(source, target)
        with zipfile.ZipFile(target, "a") as archive:
            old = archive.getinfo(name)
            target.seek(old.header_offset + 26)
            target.seek(sum(struct.unpack("<HH", target.read(4))), io.SEEK_CUR)
            target.write(bytes(old.compress_size))
            del archive.NameToInfo[name]
            archive.writestr(zipfile.ZipInfo(name), data)
            archive.filelist[archive.filelist.index(old)] = archive.filelist.pop()

    return write


def _read_zip(file: BinaryIO, head: bytes) -> Checkpoint:
    try:
        with zipfile.ZipFile(file) as archive:
            found = [m for m in archive.infolist() if re.fullmatch(r"[^/]*/data\.pkl", m.filename)]
            if len(found) != 1:
                raise ForeignError("it is a zip archive, but not one that torch.save wrote")
            if max(found[0].file_size, found[0].compress_size) > pickle_scan.MAX_BYTES:
                raise FormatError("its pickle is over the limit of 1 GiB")
            data = archive.read(found[0])
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        kind = FormatError if b"/data.pkl" in head else ForeignError
        raise kind(f"the zip archive is truncated or damaged ({error})") from error
    scan = pickle_scan.scan(io.BytesIO(data))
    renames, mended = _mend_pickle(data, scan)
    return Checkpoint("torch.save", renames, _replace_member(found[0].filename, mended), scan)


def _storage_bytes(scan: Scan) -> int:
    """What follows a legacy file's pickles: each storage's length, and then its items."""
    sizes = {}
    for item in scan.items:
        match item.parts[0].parts if item.kind == "stored" and item.parts else ():
            case [Item(value="storage"), Item(value=str(kind)), key, _, Item(value=int(count)), *_]:
                name = kind.rpartition(".")[2].removesuffix("Storage")
                sizes[str(key.value)] = 8 + count * _ITEM_SIZES.get(name, 1)
    return sum(sizes.values())


def _read_pickles(view: mmap.mmap) -> Checkpoint:
    try:
        first = pickle_scan.scan(view)
    except FormatError as error:
        raise ForeignError(str(error)) from error
    if first.root.value != _LEGACY_MAGIC:
        return Checkpoint("pickle", _mend_pickle(view, first)[0], copy, first)
    *_, scan, keys = (pickle_scan.scan(view) for _ in range(4))
    if keys.end + _storage_bytes(scan) > len(view):
        raise FormatError("it is truncated: some of its tensors are missing")
    renames, mended = _mend_pickle(view, scan)
    return Checkpoint("torch.save (legacy)", renames, _splice(scan.start, scan.end, mended), scan)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) != len(pairs):
        raise ValueError("a key appears twice")
    return dict(pairs)


def _parse_json(data: bytes, what: str) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_unique_keys)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"its {what} is truncated or damaged ({error})") from error


def _read_safetensors(view: mmap.mmap) -> Checkpoint:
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
        "safetensors", renames, _splice(0, end, struct.pack("<Q", len(padded)) + padded)
    )


def _parse_index(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_JSON_BYTES:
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


def _read_index(path: Path) -> Checkpoint:
    index = _parse_index(path)
    renames = renames_of(index["weight_map"])
    index["weight_map"] = {renames.get(k, k): shard for k, shard in index["weight_map"].items()}
    text = f"{json.dumps(index, indent=2)}\n"
    return Checkpoint("shard index", renames, _splice(0, path.stat().st_size, text.encode()))


def _refuse_distributed(path: Path) -> NoReturn:
    """Its data files are archives laid end to end, at offsets that its .metadata lists."""
    is_prefixed = path.name == ".metadata" and f"{ORIGINAL}.".encode() in path.read_bytes()
    raise (FormatError if is_prefixed else ForeignError)(
        "a torch.distributed.checkpoint folder cannot be mended; convert it with "
        "torch.distributed.checkpoint.format_utils first"
    )


def is_index(path: Path) -> bool:
    return ".index." in path.name and path.suffix == ".json"


def read(path: Path, *, plain_pickles: bool = False) -> Checkpoint:
    """The format is told by the content, whatever the extension, except for a shard index."""
    if is_index(path):
        return _read_index(path)
    if path.suffix == ".distcp" or path.name == ".metadata":
        _refuse_distributed(path)
    with open(path, "rb") as file:
        head = file.read(512)
        if not head:
            raise ForeignError("it is empty")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            if head[8:9] == b"{" and struct.unpack("<Q", head[:8])[0] <= _MAX_JSON_BYTES:
                return _read_safetensors(view)
            if head.startswith(b"PK\x03\x04"):
                return _read_zip(file, head)
            is_legacy = _LEGACY_MAGIC.to_bytes(10, "little") in head[:32]
            if is_legacy or (plain_pickles and head.startswith(b"\x80")):
                return _read_pickles(view)
    raise ForeignError("it is not a torch.save or safetensors file")
