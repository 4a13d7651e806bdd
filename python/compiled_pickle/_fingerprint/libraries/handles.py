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
from ..rules import Method, Rule, Rules, UnreadableError, state

_LMDB_MAGIC = (0xBEEFC0DE).to_bytes(4, sys.byteorder)


class File(NamedTuple):
    """The file behind a handle. A cache looks for these among the objects that a walk has read."""

    path: str
    #: Whether the path still leads to what the handle has.
    is_current: bool = True
    is_writable: bool = False


def _file_at(path: Any, descriptor: Callable[[], int] | None, is_writable: bool) -> File:
    if not isinstance(path, str | bytes | os.PathLike) or not os.path.isfile(path):
        raise UnreadableError("it is not open on a named file")
    is_current = True
    with contextlib.suppress(Exception):  # not every driver has a descriptor
        is_current = descriptor is None or os.path.samestat(os.stat(path), os.fstat(descriptor()))
    return File(os.fsdecode(path), is_current, is_writable)


def _hdf5_state(node: Any) -> tuple[Any, ...]:
    if not node:  # it is closed
        return ()
    file = node.file
    return _file_at(file.filename, file.id.get_vfd_handle, file.mode != "r"), node.name


def _sound_state(file: Any) -> tuple[Any, ...]:
    if file.closed:
        return ()
    place = file.tell() if file.seekable() else None
    return _file_at(file.name, None, file.mode != "r"), place, file.samplerate, file.subtype


def _lmdb_state(environment: Any) -> tuple[Any, ...]:
    flags = environment.flags()
    path = os.path.join(environment.path(), "data.mdb") if flags["subdir"] else environment.path()
    return (_file_at(path, None, not flags["readonly"]),)


def _is_lmdb(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(20)[16:] == _LMDB_MAGIC
    return False


def _lmdb_transaction(transaction: Any) -> tuple[Any, ...]:
    """Find a transaction's file, which it does not expose, if the process has mapped just one."""
    mapped = {os.fsdecode(mapping.path) for mapping in mapped_files() if mapping.is_shared}
    paths = [path for path in mapped if os.path.isfile(path) and _is_lmdb(path)]
    if len(paths) != 1:
        raise UnreadableError("its file is not known; hold the environment in its place")
    return File(os.path.relpath(paths[0]), is_writable=True), transaction.stat()


#: The size and times that each session's file had as it was loaded.
_stamps_at_load: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


def _stamp(path: Any) -> tuple[int, ...] | None:
    with contextlib.suppress(OSError, TypeError, ValueError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, status.st_ino
    return None


def create_session(create: Callable[..., None], session: Any, /, *args: Any, **kwargs: Any) -> None:
    create(session, *args, **kwargs)
    _stamps_at_load[session] = _stamp(dict_of(session).get("_model_path"))


def _onnx_state(session: Any) -> tuple[Any, ...]:
    """Describe a session, which has closed its file. The stamp shows if that has changed since."""
    path, model = session._model_path, session._model_bytes
    if path is not None:
        is_current = _stamps_at_load.get(session, _stamp(path)) == _stamp(path)
        model = File(os.fsdecode(path), is_current and _stamp(path) is not None)
    level = session.get_session_options().graph_optimization_level
    return model, session.get_provider_options(), int(level)


RULES: Rules = {
    f"{__name__}.File": Rule(Method.STATE, lambda file: file.path, counts_as=str),
    "h5py:HLObject": state(_hdf5_state, is_value=False),
    "soundfile:SoundFile": state(_sound_state, is_value=False),
    "lmdb:Environment": state(_lmdb_state, is_value=False),
    "builtins.Environment": state(_lmdb_state, is_value=False),
    "lmdb:Transaction": state(_lmdb_transaction, is_value=False),
    "builtins.Transaction": state(_lmdb_transaction, is_value=False),
    "onnxruntime:InferenceSession": state(_onnx_state, is_value=False),
}
