"""Lets one process at a time read, change and replace a file."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

#: Some network file systems have no locks. There, of two writers at once the later one wins.
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextlib.contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Lock a file beside `path`, since `path` gets a new inode whenever it is replaced. The holder
    removes the lock's file, so a process that was waiting on it starts again."""
    import fcntl

    lock = path.with_name(f".{path.name[:100]}.lock")
    while True:
        with lock.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
            try:
                is_current = os.path.samestat(os.fstat(file.fileno()), lock.stat())
            except FileNotFoundError:
                is_current = False
            if is_current:
                try:
                    yield
                finally:
                    lock.unlink(missing_ok=True)
                return
