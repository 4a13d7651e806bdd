"""Removes the temporary files that Datasets was writing when a run was killed.

A run keeps a note of its file, and a lock on that note, which the system drops when the run dies.
"""

import contextlib
import contextvars
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .. import records
from . import files

_SUFFIX = ".writing"
#: Some file systems keep locks to one host. Another's file must also have rested this long.
_REST_SECONDS = 3600


class _Noting(NamedTuple):
    folder: str  # of the shard's result
    ending: contextlib.ExitStack
    names: list[bytes]


_noting: contextvars.ContextVar[_Noting | None] = contextvars.ContextVar("noting", default=None)


@contextlib.contextmanager
def noting(result: str | None) -> Iterator[None]:
    """For as long as Datasets makes the file `result`."""
    folder = os.path.dirname(os.path.abspath(result)) if result else ""
    if folder:
        _remove_from(folder)
    with contextlib.ExitStack() as ending:
        ending.callback(_noting.set, _noting.get())
        _noting.set(_Noting(folder, ending, []))
        yield


def is_noted(path: bytes) -> bool:
    """Whether it is the file that Datasets is writing the present shard to."""
    return (now := _noting.get()) is not None and os.path.basename(path) in now.names


def note(path: object) -> None:
    """Call this with the path of each writer that Datasets opens."""
    if (now := _noting.get()) is None or not isinstance(path, str):
        return
    folder, name = os.path.split(path)
    if now.names or folder != now.folder:
        return
    now.names.append(os.fsencode(name))
    own = _folder_in(folder) / f"{name}{_SUFFIX}"
    with contextlib.suppress(OSError):
        own.parent.mkdir(parents=True, exist_ok=True)
        now.ending.callback(records.discard, [own])
        file = now.ending.enter_context(own.open("w+b", buffering=0))
        files.lock(file.fileno(), is_shared=True)
        file.write(socket.gethostname().encode())


def _folder_in(folder: str) -> Path:
    return records.own_folder(folder) / "runs-writing"


def _remove_from(folder: str) -> None:
    for own in records.newest_first(_folder_in(folder), _SUFFIX):
        path = Path(folder, own.stem)
        with contextlib.suppress(OSError):
            is_local = own.read_bytes() == socket.gethostname().encode()
            last_write = (path if path.exists() else own).stat().st_mtime
            may_be_dead = is_local or time.time() - last_write > _REST_SECONDS
            if may_be_dead and path.name.startswith("tmp") and files.remove_if_unused(own):
                path.unlink()
