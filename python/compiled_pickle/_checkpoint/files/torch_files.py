"""The files of torch.save, zipped or legacy, and plain pickles."""

import io
import mmap
import re
import struct
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

from . import pickle_repair, pickle_scan
from .checkpoint import Checkpoint, ForeignError, copy, splice
from .pickle_scan import FormatError, Item, Scan

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_ITEM_SIZES = {
    **dict.fromkeys(["Bool", "Byte", "Char", "QInt8", "QUInt8", "QUInt4x2", "QUInt2x4"], 1),
    **dict.fromkeys(["Untyped"], 1),
    **dict.fromkeys(["Short", "Half", "BFloat16"], 2),
    **dict.fromkeys(["Int", "Float", "QInt32"], 4),
    **dict.fromkeys(["Long", "Double", "ComplexFloat"], 8),
    "ComplexDouble": 16,
}


def _repair_pickle(data: Any, scan: Scan) -> tuple[dict[str, str], bytes]:
    keys, paths = pickle_repair.find_renames(scan)
    # Module paths follow from the keys, and are listed only if there is nothing else to say.
    renames = {item.value: name for item, name in (keys or paths).items()}
    return renames, pickle_repair.rewritten(data, scan, keys | paths) if renames else b""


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


def read_zip(file: BinaryIO, head: bytes) -> Checkpoint:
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
    renames, repaired = _repair_pickle(data, scan)
    return Checkpoint("torch.save", renames, _replace_member(found[0].filename, repaired), scan)


def _storage_bytes(scan: Scan) -> int:
    """What follows a legacy file's pickles: each storage's length, and then its items."""
    sizes = {}
    for item in scan.items:
        match item.parts[0].parts if item.kind == "stored" and item.parts else ():
            case [Item(value="storage"), Item(value=str(kind)), key, _, Item(value=int(count)), *_]:
                name = kind.rpartition(".")[2].removesuffix("Storage")
                sizes[str(key.value)] = 8 + count * _ITEM_SIZES.get(name, 1)
    return sum(sizes.values())


def read_pickles(view: mmap.mmap) -> Checkpoint:
    try:
        first = pickle_scan.scan(view)
    except FormatError as error:
        raise ForeignError(str(error)) from error
    if first.root.value != LEGACY_MAGIC:
        return Checkpoint("pickle", _repair_pickle(view, first)[0], copy, first)
    *_, scan, keys = (pickle_scan.scan(view) for _ in range(4))
    if keys.end + _storage_bytes(scan) > len(view):
        raise FormatError("it is truncated: some of its tensors are missing")
    renames, repaired = _repair_pickle(view, scan)
    return Checkpoint("torch.save (legacy)", renames, splice(scan.start, scan.end, repaired), scan)
