"""Watches what this process does during one run. `findings.py` turns that into inputs."""

import contextlib
import os
import sys
import time
import urllib.parse
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ... import _outside
from ..._fingerprint.origins import Origin, file_origin
from ..._fingerprint.rules import dict_of
from ..._fingerprint.unreadable import is_refusal
from . import limits, lookups, packages, random_state, readers
from .bulk import Bulk
from .children import Relay
from .digests import size_and_write_time_in, size_in
from .inputs import Ignored, working_folder
from .places import Place, Places

_IMPORTERS = ("importlib", "_frozen_importlib", "wrapt.importer")
_FOLDER_MAKERS = ("os", "pathlib")


class Listing(NamedTuple):
    names: list[bytes]
    stamp: bytes | None  # None if the folder could change again and keep its stamp


class Start(NamedTuple):
    """How things stood when a run began. A worker is given its parent's."""

    time: int
    folder: bytes

    @classmethod
    def now(cls) -> "Start":
        return cls(time.time_ns(), working_folder())


def database_path(name: bytes) -> tuple[bytes | None, bool]:
    """Return the file behind SQLite's name for a database, and whether it may be written."""
    if not name.startswith(b"file:"):
        return None if name == b":memory:" else name, True
    parts = urllib.parse.urlsplit(os.fsdecode(name))
    path = urllib.parse.unquote_to_bytes(os.fsencode(parts.path))
    is_memory = path in (b"", b":memory:") or "mode=memory" in parts.query
    return None if is_memory else path, not (
        "mode=ro" in parts.query or "immutable=1" in parts.query
    )


def database_log_stamp(path: bytes) -> bytes | None:
    """None if SQLite's write-ahead log is missing or empty, as it is when it is only read.

    The change time is left out, since SQLite sets the log's owner whenever root opens it.
    """
    stamp = _outside.stamp(path + b"-wal")[1]
    return size_and_write_time_in(stamp) if size_in(stamp) else None


def _users_frame(between: tuple[str, ...]) -> FrameType | None:
    """The frame that caused the event, if it is the user's. `between` names modules to pass."""
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).startswith((__name__, *between)):
        frame = frame.f_back
    return frame if frame and file_origin(frame.f_code.co_filename) <= Origin.USER else None


class Watch:
    """While it is on, it is told of every thread's events, as a run may use any pool."""

    def __init__(self, start: Start) -> None:
        self.start = start
        self.places = Places(start.folder)
        self.ignored = Ignored()
        # The hook fills these four by itself.
        self.reads: dict[bytes, bytes] = {}
        self.probes: dict[bytes, int] = {}
        self.variables: dict[bytes, bool] = {}
        self.kept: set[bytes] = set()
        self.bulk = Bulk(self.places, self.ignored, start.folder, start.time)
        self.written: set[bytes] = set()
        self.appended: set[bytes] = set()
        #: The folders that the user's own code made, or made sure of.
        self.folders: set[bytes] = set()
        #: The digests of what it found by name.
        self.lookups: dict[bytes, bytes] = {}
        self.relay: Relay | None = None
        #: Paths that were opened to be read or written, with their stamps then.
        self.updated: dict[bytes, bytes | None] = {}
        self.databases: dict[bytes, bytes | None] = {}
        self.listings: dict[bytes, Listing] = {}
        self.links: dict[bytes, bytes] = {}
        self.packages: set[str] = set()
        #: Those that the run set before it read them, which are therefore no inputs.
        self.own_variables: set[bytes] = set()
        self.lists_variables = False
        #: Why not all of the run's inputs are known.
        self.fault: str | None = None
        self._log: Any = None
        self.positions: dict[str, random_state.Position] = {}
        try:
            self.positions = random_state.positions()
        except Exception as error:
            self.fail(error)

    def turn_on(self) -> None:
        if fault := readers.prepare():
            self.fault = fault
        tables = (
            self.reads,
            self.probes,
            self.variables,
            self.kept,
            self.bulk.paths,
            self.bulk.batch,
        )
        self._log = (*tables, self.start.folder, limits.MAX_PATHS, self.note)
        _outside.set_watched(self._log, True)

    def turn_off(self) -> None:
        if self._log is not None:
            _outside.set_watched(self._log, False)
            self._log = None

    def prepare_fork(self) -> None:
        try:
            self.relay = self.relay or Relay(self.start.folder)
        except OSError as error:
            self.fail(error)

    def hear_children(self) -> None:
        """Call this once the watch is off."""
        relay, self.relay = self.relay, None
        for event, path_type, stamp, subject in relay.close() if relay else ():
            if event == _outside.FAILURE:
                self.fault = "what one of its workers read could not be observed"
            elif event == _outside.READ and path_type == _outside.PATH_FILE:
                self.reads.setdefault(subject, stamp)
            elif event in (_outside.READ, _outside.PROBE):
                self.probes.setdefault(subject, path_type)
            elif event == _outside.READ_VARIABLE:
                self.variables.setdefault(subject, False)
            else:
                self.note(event, subject)

    def note(self, event: int, subject: Any, kept: bool = False) -> None:
        if kept and isinstance(subject, bytes):
            self.kept.add(subject)
        _HANDLERS[event](self, subject, kept)

    def read(self, path: bytes, kept: bool = False) -> None:
        path_type, stamp, _ = _outside.stamp(path)
        if kept:
            self.kept.add(path)
        if path_type == _outside.PATH_FILE:
            self.reads.setdefault(path, stamp)
        else:
            self.probes.setdefault(path, path_type)

    def _write(self, path: bytes, _: bool) -> None:
        if path in self.written and path.endswith(b".json"):  # it keeps the run's progress there
            self.appended.add(path)
        # `tempfile` reports the folder as the file that it opens.
        if path not in self.written and _outside.stamp(path)[0] != _outside.PATH_FOLDER:
            self.written.add(path)

    def _append(self, path: bytes, kept: bool) -> None:
        self.appended.add(path)
        self._write(path, kept)

    def _make_folder(self, path: bytes, kept: bool) -> None:
        self._write(path, kept)
        if _users_frame(_FOLDER_MAKERS) is not None:
            self.folders.add(path)

    def look_up(self, names: Iterable[bytes]) -> None:
        for name in set(names) - self.lookups.keys():
            self.lookups[name] = lookups.digest_of(name)

    def _find_class(self, names: tuple[Any, Any], _: bool) -> None:
        source = dict_of(sys.modules.get(names[0])).get("__file__")
        if not (isinstance(source, str) and os.fsencode(source) in self.kept):
            self.look_up(lookups.of_pickle(*names))

    def _update(self, path: bytes, kept: bool) -> None:
        if path in self.updated and path in self.reads:
            return
        path_type, stamp, _ = _outside.stamp(path)
        self.updated.setdefault(path, None if path_type == _outside.PATH_MISSING else stamp)
        if path_type != _outside.PATH_MISSING:
            self.read(path, kept)

    def _update_tree(self, path: bytes, kept: bool) -> None:
        if not os.path.isdir(path):
            self._update(path, kept)
        elif path not in self.listings:
            self._list(path, kept)
            for name in self.listings[path].names if path in self.listings else ():
                self.note(_outside.UPDATE_TREE, os.path.join(path, name), kept)

    def _list(self, path: bytes, _: bool) -> None:
        if path in self.listings or self.places.folder(path)[0] is not Place.PLAIN:
            return
        path_type, stamp, is_settled = _outside.stamp(path)
        try:
            self.listings[path] = Listing(os.listdir(path), stamp if is_settled else None)
        except OSError:
            self.probes.setdefault(path, path_type)

    def _follow_link(self, path: bytes, _: bool) -> None:
        with contextlib.suppress(OSError):
            self.links.setdefault(path, os.readlink(path))

    def _connect(self, name: bytes, kept: bool) -> None:
        path, may_write = database_path(name)
        if path is None:
            return
        if working_folder() != self.start.folder:
            path = os.path.join(working_folder(), path)
        self.databases.setdefault(path, database_log_stamp(path))
        (self._update if may_write else self.read)(path, kept)

    def _execute(self, code: CodeType, _: bool) -> None:
        """A module's source counts even when its bytecode is what was read."""
        if code.co_filename == "<string>" and (caller := _users_frame(())) is not None:
            self.look_up(lookups.of_eval(code, caller))
        if code.co_name != "<module>" or code.co_filename.startswith("<"):
            return
        if file_origin(code.co_filename) <= Origin.USER:
            if os.path.isfile(code.co_filename):
                self.read(os.fsencode(code.co_filename), kept=True)
            return
        if _users_frame(_IMPORTERS) and (name := packages.name_of_file(code.co_filename)):
            self.packages.add(name)

    def _set_variable(self, name: bytes, _: bool) -> None:
        # A direct call of `os.putenv` leaves `os.environ` as it was.
        is_assignment = sys._getframe(2).f_globals is vars(os)
        if is_assignment and name not in self.variables:
            self.own_variables.add(name)

    def _list_variables(self, *_: object) -> None:
        self.lists_variables = True

    def forget_unkept(self) -> None:
        self.bulk.discard()
        tables: tuple[dict[bytes, Any], ...] = self.reads, self.probes
        for table in tables:
            for path in table.keys() - self.kept:
                del table[path]

    def counts(self, path: bytes) -> bool:
        return self.places.of(path) is not Place.NOISE and not self.ignored.path(path)

    def _make_room(self, *_: object) -> None:
        tables: tuple[dict[bytes, Any], ...] = self.reads, self.probes
        for table in tables if self.fault is None else ():
            for path in [path for path in list(table) if not self.counts(path)]:
                table.pop(path, None)
        if self.fault or max(map(len, tables)) > limits.MAX_PATHS * 0.99:
            self.fault = self.fault or limits.too_many_paths()
            for table in tables:
                table.clear()

    def _hand_over(self, batch: dict[bytes, int], _: bool) -> None:
        if len(self.bulk) + len(self.reads) > limits.MAX_PATHS:
            self.fault = self.fault or limits.too_many_paths()
        self.bulk.hand_over(batch, is_wanted=self.fault is None)

    def fail(self, error: Exception, _: bool = False) -> None:
        """Our own error must not become the program's, but the result cannot be vouched for."""
        is_refusal(error, False)  # raises it again if it came from a signal handler
        self.fault = f"what it read could not be observed ({type(error).__name__}: {error})"


_HANDLERS: dict[int, Any] = {
    _outside.WRITE: Watch._write,
    _outside.APPEND: Watch._append,
    _outside.MAKE_FOLDER: Watch._make_folder,
    _outside.FIND_CLASS: Watch._find_class,
    _outside.UPDATE: Watch._update,
    _outside.UPDATE_TREE: Watch._update_tree,
    _outside.LIST: Watch._list,
    _outside.FOLLOW_LINK: Watch._follow_link,
    _outside.CONNECT: Watch._connect,
    _outside.EXECUTE: Watch._execute,
    _outside.SET_VARIABLE: Watch._set_variable,
    _outside.LIST_VARIABLES: Watch._list_variables,
    _outside.LOG_FULL: Watch._make_room,
    _outside.BATCH_FULL: Watch._hand_over,
    _outside.FAILURE: Watch.fail,
}
