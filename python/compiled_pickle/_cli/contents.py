"""Reports what is compiled in a file, from its scanned pickle."""

from pathlib import Path
from typing import Any, BinaryIO

from .._checkpoint.compilation import KEY
from .._checkpoint.files import formats, streams
from .._checkpoint.files.errors import FormatError
from .._checkpoint.files.pickle_scan import Item, paths
from .._kernels import archive, bundle
from .._replay import payload as frames
from .._torch.names import CHILDREN, ORIGINAL, STOCK_WRAPPER
from .._torch.state_dicts import METADATA

_CORE = "compiled_pickle._core."
_SHAPES = {
    f"{_CORE}_module": "module",
    f"{_CORE}_in_place": "in place",
    f"{_CORE}_in_place_from": "in place",
    f"{_CORE}_forward": "method",
    f"{_CORE}_method": "method",
    f"{_CORE}_function": "function",
    f"{_CORE}_named": "function",
}
_RECORDS = (f"{_CORE}_record", f"{_CORE}_safe_record")
_MAX_SHOWN = 200


def _as_json(item: Item | None, levels: int = 2) -> Any:
    """Return an item as JSON. What is not plain data is only named."""
    if item is None:
        return None
    if item.kind == "text" or (item.kind == "atom" and isinstance(item.value, bool | None)):
        return item.value
    if item.kind == "atom" and isinstance(item.value, int | float) and abs(item.value) < 2**63:
        return item.value
    if item.kind == "dict" and levels:
        return {str(_as_json(k, 0)): _as_json(v, levels - 1) for k, v in item.pairs[:_MAX_SHOWN]}
    if item.kind == "list" and len(item.parts) == 1 and item.parts[0].kind == "text":
        return f"<{item.parts[0].value}>"  # how a state dict describes a callable
    return f"<{item.value if item.kind == 'global' else item.callee or item.kind}>"


def _entry(path: str, shape: Any, fields: list[Item | None]) -> dict[str, Any]:
    version, kind, arguments = (_as_json(field) for field in [*fields, None, None, None][:3])
    return {"path": path, "shape": shape, "kind": kind, "version": version, "arguments": arguments}


def _record_fields(record: Item) -> list[Item | None]:
    if record.callee == bundle.LOADER and record.arguments:
        record = record.arguments[0]
    return list(record.arguments) if record.callee in _RECORDS else []


def _state_dict_entries(path: str, metadata: Item) -> list[dict[str, Any]]:
    entries = []
    for module, local in metadata.pairs:
        noted = local.get(KEY)
        if noted is None or (compiled := noted.get("compiled")) is None:
            continue
        for entry in compiled.parts:
            fields = [noted.get("version"), entry.get("kind"), entry.get("arguments")]
            place = ".".join(filter(None, [path, str(_as_json(module, 0))]))
            entries.append(_entry(place, _as_json(entry.get("shape")), fields))
    return entries


def _payload(item: Item) -> bytes:
    """Return an item's bytes. Protocol 2 has no opcode for bytes, and encodes a text instead."""
    if item.callee == "_codecs.encode" and item.arguments and item.arguments[0].kind == "text":
        return item.arguments[0].value.encode("latin-1", "replace")
    return item.value if isinstance(item.value, bytes) else b""


def _kernel_file_contents(path: Path, file: BinaryIO) -> dict[str, Any]:
    try:
        builds = archive.read(file)
    except archive.ForeignFileError as error:
        raise FormatError(str(error)) from error
    except bundle.DamagedError as error:
        raise FormatError("this file of kernels is truncated or damaged") from error
    parts = [part for build in builds for part in build.parts]
    compiled = (
        {
            "path": ".".join(filter(None, [part.path, part.name])),
            "shape": part.shape,
            "kind": part.kind,
            "version": archive.VERSION,
            "arguments": part.arguments,
        }
        for part in parts
    )
    payloads = dict.fromkeys(payload for part in parts for payload in part.payloads)
    return {
        "file": str(path),
        "format": "kernels",
        "format_version": archive.VERSION,
        "compiled": list({repr(entry): entry for entry in compiled}.values()),
        "prefixed_keys": [],
        "kernels": list(map(_describe_payload, payloads)),
    }


def _describe_payload(payload: bytes) -> dict[str, Any]:
    return (frames if frames.is_frames(payload) else bundle).describe(payload)


def _checkpoint_contents(path: Path, file: BinaryIO) -> dict[str, Any]:
    checkpoint = formats.read(path, file, plain_pickles=True)
    compiled: list[dict[str, Any]] = []
    payloads: dict[Item, None] = {}
    seen: set[Item | None] = {None}
    roots = [checkpoint.scan.root] if checkpoint.scan and checkpoint.scan.root else []
    for item, spell in paths(roots, lambda item: item.is_marked, (CHILDREN, ORIGINAL).__contains__):
        if not item.is_marked:
            continue
        if item.callee in _SHAPES and item.arguments:
            fields = _record_fields(item.arguments[0])
            compiled.append(_entry(spell(), _SHAPES[item.callee], fields))
        elif item.callee == STOCK_WRAPPER:
            compiled.append(_entry(spell(), "module, saved by stock torch", []))
        elif item.callee == bundle.LOADER:
            payloads.update(dict.fromkeys(item.arguments[1:]))
        elif item.state and (metadata := item.state.get(METADATA)) not in seen:
            assert metadata is not None
            seen.add(metadata)
            compiled += _state_dict_entries(spell(), metadata)
    versions = [entry["version"] for entry in compiled if type(entry["version"]) is int]
    return {
        "file": str(path),
        "format": checkpoint.format,
        "format_version": max(versions, default=None),
        "compiled": compiled,
        "prefixed_keys": list(checkpoint.renames),
        "kernels": [_describe_payload(_payload(item)) for item in payloads],
    }


def contents(path: Path) -> dict[str, Any]:
    with streams.opened(path) as file:
        is_kernels = file.read(len(archive.MAGIC)) == archive.MAGIC
        file.seek(0)
        return _kernel_file_contents(path, file) if is_kernels else _checkpoint_contents(path, file)
