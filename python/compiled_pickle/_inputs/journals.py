"""Logs in shared memory, to which native code and child processes append the paths they use.

See `src/outside/journal.h`. A process keeps one journal for life, so a worker that one run started
also reports to the later runs that use it.
"""

import contextlib
import os
import resource
import sys
import tempfile
from typing import Any

from .. import _core, _outside
from .._fingerprint.origins import Origin, file_origin
from . import hooks, programs

_NAME = "compiled_pickle-journal"
_SIZE = 512 * 2**20  # only the pages that are written take memory

#: The events whose subject is a path or a name.
_RELAYED = frozenset(
    getattr(_outside, name)
    for name in (
        *("READ", "PROBE", "LIST", "FOLLOW_LINK", "CONNECT", "READ_VARIABLE"),
        *("WRITE", "WRITE_ASIDE", "REMOVE", "APPEND", "UPDATE", "MAKE_FOLDER"),
    )
)

#: Where a new process finds this one's journal, and those of its ancestors.
_own: list[str] = []
_inherited: list[str] = []
_watchers = 0


def _open_own() -> None:
    if sys.platform == "linux":
        descriptor = _core.create_ram_file(_NAME)
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    try:
        most = resource.getrlimit(resource.RLIMIT_FSIZE)[0]  # it binds files in memory too
        os.ftruncate(descriptor, _SIZE if most == resource.RLIM_INFINITY else min(_SIZE, most))
        _outside.open_journal(descriptor, True)
    except BaseException:
        os.close(descriptor)
        raise
    _own.append(f"/proc/{os.getpid()}/fd/{descriptor}")


def _relay_event(event: int, subject: Any, _: bool) -> None:
    if event == _outside.EXECUTE and file_origin(subject.co_filename) <= Origin.USER:
        if os.path.isfile(subject.co_filename):
            _outside.tell_ancestors(_outside.READ, os.fsencode(subject.co_filename))
    elif event == _outside.RUN_PROGRAM:
        for each in programs.events_of(subject):
            _outside.tell_ancestors(*each)
    elif event == _outside.FAILURE:
        _outside.tell_ancestors(event, b"/")
    elif event in _RELAYED:
        _outside.tell_ancestors(event, subject)


_RELAY_LOG: Any = ({}, {}, {}, set(), set(), {}, b"", 0, _relay_event)


def _join(addresses: list[str]) -> "_JournalAddresses":
    """Open the ancestors' journals. A spawned process calls this as it unpickles its task."""
    for address in addresses:
        with contextlib.suppress(OSError, ValueError):
            # The descriptor may have been closed, and its number given to another file.
            if address not in _inherited and os.readlink(address).startswith(f"/memfd:{_NAME}"):
                with open(address, "r+b") as file:
                    _outside.open_journal(file.fileno(), False)
                _inherited.append(address)
    if _inherited:
        hooks.prepare()
        hooks.hook_libraries()
        _outside.set_watched(_RELAY_LOG, True)
    return _JournalAddresses()


class _JournalAddresses:
    def __reduce__(self) -> tuple[Any, ...]:
        return _join, ([*_inherited, *(_own if _watchers else ())],)


def _share_with_children(is_wanted: bool) -> None:
    """Add or remove the journals' addresses in the config that each new `Process` inherits."""
    import multiprocessing

    for module in filter(None, (multiprocessing, sys.modules.get("multiprocess"))):
        config = vars(module.current_process())["_config"]
        if is_wanted:
            config[_NAME] = _JournalAddresses()
        else:
            config.pop(_NAME, None)


def start_listening() -> int:
    """Return the journal's position."""
    global _watchers
    if not _own:
        _open_own()
    _share_with_children(True)
    _watchers += 1
    return _outside.watch_journal(1)


def stop_listening() -> None:
    global _watchers
    _watchers -= 1
    _share_with_children(bool(_watchers or _inherited))
    _outside.watch_journal(-1)


def after_fork() -> None:
    global _watchers
    _outside.inherit_journals(_watchers > 0)
    if _watchers:
        _inherited.extend(_own)
        _outside.set_watched(_RELAY_LOG, True)
    _own.clear()
    _watchers = 0
