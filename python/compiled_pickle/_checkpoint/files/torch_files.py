"""The files of torch.save, zipped or legacy, and plain pickles."""

import re
import struct
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

from ..._torch.names import ORIGINAL
from . import pickle_repair, pickle_scan, streams
from .checkpoint import Checkpoint
from .errors import ForeignError, FormatError, LimitError
from .pickle_scan import Item, Scan
from .streams import Edit, Writer

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
#: The bytes in an item of each class of storage. Every other class has one.
_ITEM_SIZES = {
    **dict.fromkeys(["Short", "Half", "BFloat16"], 2),
    **dict.fromkeys(["Int", "Float", "QInt32"], 4),
    **dict.fromkeys(["Long", "Double", "ComplexFloat"], 8),
    "ComplexDouble": 16,
}


def _checkpoint_of(
    format: str, scan: Scan, beside: frozenset[str], writer: Callable[[list[Edit]], Writer]
) -> Checkpoint:
    """Describe a scanned pickle. `writer` turns the pickle's edits into a writer of the file."""
    found = pickle_repair.PickleNames(scan, beside, is_checkpoint=format != "pickle")
    return Checkpoint(
        format,
        found.renames,
        writer(found.edits()) if found.renames else streams.copy,
        scan,
        found.obstacle(),
        found.has_weights,
        found.model_names,
        found.renamer.names,
        frozenset(found.renamer.unmatched),
    )


def _open_member(archive: zipfile.ZipFile, name: str) -> Any:
    member = archive.getinfo(name)
    if member.CRC == 0:  # saved after torch.serialization.set_crc32_options(False)
        del member.CRC
    return archive.open(member)


def _data_offset(file: BinaryIO, member: zipfile.ZipInfo) -> int:
    """Return where a member's data starts: after two fields, whose lengths end its header."""
    lengths = struct.unpack("<HH", streams.read_at(file, member.header_offset + 26, 4))
    return file.tell() + sum(lengths)


def _edit_member(name: str, edits: list[Edit]) -> Writer:
    """Return a writer that blanks the old pickle and appends the new one. Other members must keep
    their offsets, since torch maps them into memory and may compute where they lie."""

    def write(source: BinaryIO, target: BinaryIO) -> None:
        streams.copy(source, target)
        with zipfile.ZipFile(source) as original, zipfile.ZipFile(target, "a") as archive:
            old = archive.NameToInfo.pop(name)
            target.seek(_data_offset(target, old))
            for done in range(0, old.compress_size, 1 << 20):
                target.write(bytes(min(1 << 20, old.compress_size - done)))
            new: Any = archive.open(zipfile.ZipInfo(name), "w")
            with new, _open_member(original, name) as pickled:
                streams.editing(edits)(pickled, new)
            archive.filelist[archive.filelist.index(old)] = archive.filelist.pop()

    return write


def _scan_member(file: BinaryIO, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Scan:
    if max(member.file_size, member.compress_size) > pickle_scan.MAX_BYTES:
        raise LimitError(pickle_scan.TOO_LARGE)
    with _open_member(archive, member.filename) as pickled:
        if member.compress_type == zipfile.ZIP_STORED:  # as torch writes it
            while pickled.read(1 << 20):  # which checks its CRC
                pass
            start = _data_offset(file, member)
            return Scan(file, start, start + member.file_size)
        unpacked = tempfile.TemporaryFile()  # noqa: SIM115, as the scan goes on reading it
        try:
            streams.copy(pickled, unpacked)
            scan = Scan(unpacked, 0, unpacked.tell())
        except BaseException:
            unpacked.close()
            raise
        weakref.finalize(scan, unpacked.close)
        return scan


def read_zip(file: BinaryIO, beside: frozenset[str]) -> Checkpoint:
    try:
        with zipfile.ZipFile(file) as archive:
            found = [m for m in archive.infolist() if re.fullmatch(r"[^/]*/data\.pkl", m.filename)]
            if len(found) != 1:
                raise ForeignError("it is a zip archive, but not one that torch.save wrote")
            scan = _scan_member(file, archive, found[0])
            is_script = found[0].filename.replace("/data.", "/constants.") in archive.NameToInfo
    except ZIP_ERRORS as error:
        kind = FormatError if b"/data.pkl" in streams.read_at(file, 0, 512) else ForeignError
        raise kind(f"the zip archive is truncated or damaged ({error})") from error
    checkpoint = _checkpoint_of(
        "torch.save", scan, beside, partial(_edit_member, found[0].filename)
    )
    if checkpoint.renames and is_script:
        checkpoint.obstacle = "it is a TorchScript archive, whose code may use the same names"
    return checkpoint


def _storage_bytes(scan: Scan) -> int:
    """Return the size of what follows a legacy file's pickles: each storage's length and items."""
    sizes = {}
    for identity in scan.persistent_ids():
        match identity.parts:
            case [Item(value="storage"), Item(value=str(kind)), key, _, Item(value=int(count)), *_]:
                name = kind.rpartition(".")[2].removesuffix("Storage")
                size = 8 + count * _ITEM_SIZES.get(name, 1)
                sizes[key.value if key.kind == "text" else key] = size
    return sum(sizes.values())


def read_pickles(file: BinaryIO, beside: frozenset[str]) -> Checkpoint:
    size = streams.size_of(file)
    try:
        scan = Scan(file, 0, size)
    except LimitError:
        raise
    except FormatError as error:
        raise ForeignError(str(error)) from error
    format, end = "pickle", scan.end
    if scan.end <= 32 and is_legacy(streams.read_at(file, 0, scan.end)):
        for _ in ("the format's version", "the system's sizes", "the object"):
            scan = Scan(file, scan.end, size)
        format, end = "torch.save (legacy)", Scan(file, scan.end, size).end + _storage_bytes(scan)
    if end > size:
        raise FormatError("it is truncated: some of its tensors are missing")

    def writer(edits: list[Edit]) -> Writer:
        return streams.editing([(scan.start + a, scan.start + b, new) for a, b, new in edits])

    checkpoint = _checkpoint_of(format, scan, beside, writer)
    if checkpoint.renames and streams.holds(file, [ORIGINAL.encode()], end):
        checkpoint.obstacle = "a second object with prefixed names was saved after the first"
    return checkpoint


def is_legacy(head: bytes) -> bool:
    return LEGACY_MAGIC.to_bytes(10, "little") in head[:32]
