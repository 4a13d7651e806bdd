"""Libraries' open files, which cannot be pickled. Each counts by its path and by what it selects
there, and a cache checks the file itself."""

import contextlib
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._attributes import dict_of
from ..._files import mapped_files
from ..rules import Method, Rule, Rules, UnreadableError

_LMDB_MAGIC = (0xBEEFC0DE).to_bytes(4, sys.byteorder)


class File(NamedTuple):
    """A cache finds this among the objects that a fingerprint has read."""

    path: str
    #: Whether the path still leads to what the handle has.
    is_current: bool = True
    is_writable: bool = False


def _handle(describe: Callable[[Any], tuple[Any, ...]]) -> Rule:
    return Rule(Method.STATE, describe, is_value=False)


def _named(path: Any, descriptor: Callable[[], int] | None, is_writable: bool) -> File:
    if not isinstance(path, str | bytes | os.PathLike) or not os.path.isfile(path):
        raise UnreadableError("it is not open on a named file")
    is_current = True
    with contextlib.suppress(Exception):  # not every driver has a descriptor
        is_current = descriptor is None or os.path.samestat(os.stat(path), os.fstat(descriptor()))
    return File(os.fsdecode(path), is_current, is_writable)


def _hdf5(node: Any) -> tuple[Any, ...]:
    if not node:  # it is closed
        return ()
    file = node.file
    return _named(file.filename, file.id.get_vfd_handle, file.mode != "r"), node.name


def _sound(file: Any) -> tuple[Any, ...]:
    if file.closed:
        return ()
    place = file.tell() if file.seekable() else None
    return _named(file.name, None, file.mode != "r"), place, file.samplerate, file.subtype


def _lmdb(environment: Any) -> tuple[Any, ...]:
    flags = environment.flags()
    path = os.path.join(environment.path(), "data.mdb") if flags["subdir"] else environment.path()
    return (_named(path, None, not flags["readonly"]),)


def _is_lmdb(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(20)[16:] == _LMDB_MAGIC
    return False


def _lmdb_transaction(transaction: Any) -> tuple[Any, ...]:
    """It does not show its environment, so it is known only while the process has just one."""
    mapped = {os.fsdecode(mapping.path) for mapping in mapped_files() if mapping.is_shared}
    paths = [path for path in mapped if os.path.isfile(path) and _is_lmdb(path)]
    if len(paths) != 1:
        raise UnreadableError("its file is not known; hold the environment in its place")
    return File(os.path.relpath(paths[0]), is_writable=True), transaction.stat()


#: The size and times that each session's file had as it was loaded.
_loaded: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


def _stamp(path: Any) -> tuple[int, ...] | None:
    with contextlib.suppress(OSError, TypeError, ValueError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, status.st_ino
    return None


def create_session(create: Callable[..., None], session: Any, /, *args: Any, **kwargs: Any) -> None:
    create(session, *args, **kwargs)
    _loaded[session] = _stamp(dict_of(session).get("_model_path"))


def _onnx(session: Any) -> tuple[Any, ...]:
    """A session has read its model, and no longer has the file open."""
    path, model = session._model_path, session._model_bytes
    if path is not None:
        is_current = _loaded.get(session, _stamp(path)) == _stamp(path)
        model = File(os.fsdecode(path), is_current and _stamp(path) is not None)
    level = session.get_session_options().graph_optimization_level
    return model, session.get_provider_options(), int(level)


RULES: Rules = {
    f"{__name__}.File": Rule(Method.STATE, lambda file: file.path, counts_as=str),
    "h5py:HLObject": _handle(_hdf5),
    "soundfile:SoundFile": _handle(_sound),
    **dict.fromkeys(["lmdb:Environment", "builtins.Environment"], _handle(_lmdb)),
    **dict.fromkeys(["lmdb:Transaction", "builtins.Transaction"], _handle(_lmdb_transaction)),
    "onnxruntime:InferenceSession": _handle(_onnx),
}
