"""The files of torch.save, zipped or legacy, and plain pickles."""

import io
import mmap
import re
import struct
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

from ..._torch.names import ORIGINAL
from . import pickle_repair, pickle_scan
from .checkpoint import Checkpoint, ForeignError, Writer, copy, splice
from .pickle_scan import FormatError, Item, Scan

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_ITEM_SIZES = {
    **dict.fromkeys(["Bool", "Byte", "Char", "QInt8", "QUInt8", "QUInt4x2", "QUInt2x4"], 1),
    **dict.fromkeys(["Untyped"], 1),
    **dict.fromkeys(["Short", "Half", "BFloat16"], 2),
    **dict.fromkeys(["Int", "Float", "QInt32"], 4),
    **dict.fromkeys(["Long", "Double", "ComplexFloat"], 8),
    "ComplexDouble": 16,
}


def _examined(format: str, data: Any, scan: Scan, writer: Callable[[bytes], Writer]) -> Checkpoint:
    """`writer` is given the repaired pickle, and puts it in the place of the old one."""
    found = pickle_repair.PickleNames(scan)
    write = writer(pickle_repair.rewritten(data, scan, found.edits())) if found.renames else copy
    return Checkpoint(
        format, found.renames, write, scan, found.obstacle(), found.has_weights, found.model_names
    )


def _replace_member(name: str, data: bytes) -> Writer:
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
            if found[0].CRC == 0:  # saved after torch.serialization.set_crc32_options(False)
                del found[0].CRC
            data = archive.read(found[0])
            is_script = found[0].filename.replace("/data.", "/constants.") in archive.NameToInfo
    except ZIP_ERRORS as error:
        kind = FormatError if b"/data.pkl" in head else ForeignError
        raise kind(f"the zip archive is truncated or damaged ({error})") from error
    scan = pickle_scan.scan(io.BytesIO(data))
    checkpoint = _examined("torch.save", data, scan, partial(_replace_member, found[0].filename))
    if checkpoint.renames and is_script:
        checkpoint.obstacle = "it is a TorchScript archive, whose code may use the same names"
    return checkpoint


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
        format, scan, end = "pickle", first, first.end
    else:
        *_, scan, keys = (pickle_scan.scan(view) for _ in range(4))
        format, end = "torch.save (legacy)", keys.end + _storage_bytes(scan)
    if end > len(view):
        raise FormatError("it is truncated: some of its tensors are missing")
    checkpoint = _examined(format, view, scan, partial(splice, scan.start, scan.end))
    if checkpoint.renames and view.find(ORIGINAL.encode(), end) >= 0:
        checkpoint.obstacle = "a second object with prefixed names was saved after the first"
    return checkpoint


def is_legacy(head: bytes) -> bool:
    return LEGACY_MAGIC.to_bytes(10, "little") in head[:32]
