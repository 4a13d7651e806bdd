"""Watches what this process does during one run. `findings.py` turns that into inputs."""

import contextlib
import functools
import os
import sys
import time
import urllib.parse
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .. import _outside
from .._attributes import dict_of
from .._fingerprint.origins import Origin, file_origin
from .._fingerprint.unreadable import is_refusal
from . import hooks, journals, limits, lookups, outputs, packages, programs, random_state
from .background_digests import BackgroundDigests
from .digests import inode_in, size_and_write_time_in, size_in
from .inputs import Ignored, working_folder
from .path_kinds import PathKind, PathSorter

_IMPORTERS = ("importlib", "_frozen_importlib", "wrapt.importer")
_WRITES = (_outside.WRITE, _outside.APPEND, _outside.WRITE_ASIDE, _outside.REMOVE)
_VARIABLE_SETTERS = ("os", "collections.abc", "_collections_abc", "dotenv")
#: Native listings of these are ignored: LLVM's OpenMP opens them to see that they exist.
_SCRATCH_FOLDERS = (b"/dev/shm", b"/tmp")
_FOLDER_MAKERS = ("os", "pathlib")


class Listing(NamedTuple):
    names: list[bytes]
    stamp: bytes | None  # None if the folder could change again and keep its stamp


class Write(NamedTuple):
    """The first write to a path."""

    time: int
    stamp: bytes | None  # before it; None if there was no such file
    keeps_content: bool


class RunStart(NamedTuple):
    """When and in which folder a run began. A worker is given its parent's."""

    time: int
    folder: bytes

    @classmethod
    def now(cls) -> "RunStart":
        return cls(time.time_ns(), working_folder())


def database_path(name: bytes) -> tuple[bytes | None, bool]:
    """Return the file behind SQLite's name for a database, and whether it may be written."""
    if not name.startswith(b"file:"):
        return None if name == b":memory:" else name, True
    parts = urllib.parse.urlsplit(os.fsdecode(name))
    path = urllib.parse.unquote_to_bytes(os.fsencode(parts.path))
    is_memory = path in (b"", b":memory:") or "mode=memory" in parts.query
    is_read_only = "mode=ro" in parts.query or "immutable=1" in parts.query
    return None if is_memory else path, not is_read_only


def database_log_stamp(path: bytes) -> bytes | None:
    """Return the size and write time of SQLite's write-ahead log, or None if it is empty. The
    change time is left out, since SQLite sets the log's owner whenever root opens it."""
    stamp = _outside.stamp(path + b"-wal")[1]
    return size_and_write_time_in(stamp) if size_in(stamp) else None


def _stamp_if_exists(path: bytes) -> bytes | None:
    path_type, stamp, _ = _outside.stamp(path)
    return None if path_type == _outside.PATH_MISSING else stamp


def _users_frame(between: tuple[str, ...]) -> FrameType | None:
    """The frame that caused the event, if it is the user's. `between` names modules to pass."""
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).startswith((__name__, *between)):
        frame = frame.f_back
    return frame if frame and file_origin(frame.f_code.co_filename) <= Origin.USER else None


class Watch:
    """Records the files and variables that any thread uses while it is on."""

    def __init__(self, start: RunStart, own_files: Iterable[str]) -> None:
        self.start = start
        self.sorter = PathSorter(start.folder, own_files)
        self.ignored = Ignored()
        # The C hook fills these four. See `_Log` in `_outside.pyi`.
        self.reads: dict[bytes, bytes] = {}
        self.probes: dict[bytes, int] = {}
        self.variables: dict[bytes, bool] = {}
        self.kept: set[bytes] = set()
        self.background = BackgroundDigests(self.sorter, self.ignored, start.folder, start.time)
        self.written: dict[bytes, Write] = {}
        #: The written paths that are not logs, locks or caches. See `outputs.as_inputs`.
        self.output_sizes: dict[bytes, int] = {}
        #: The arguments of the programs that it started, which they may have read or written.
        self.program_files: dict[bytes, Write] = {}
        #: The start and end time of each import.
        self._imports: list[tuple[int, int]] = []
        self._position: int | None = None
        #: The digests of the globals that the run found by name.
        self.lookups: dict[bytes, bytes] = {}
        #: Paths that were opened to be read or written, with their stamps then.
        self.updated: dict[bytes, bytes | None] = {}
        self.databases: dict[bytes, bytes | None] = {}
        self.listings: dict[bytes, Listing] = {}
        self.links: dict[bytes, bytes] = {}
        self.packages: set[str] = set()
        #: The environment variables that the run set before reading them, which are no inputs.
        self.own_variables: set[bytes] = set()
        self.library_variables: set[str] = set()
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
        if fault := hooks.prepare():
            self.fault = fault
        hooks.hook_libraries()
        self._position = journals.start_listening()
        tables = self.reads, self.probes, self.variables, self.kept
        unstamped = self.background.paths, self.background.batch
        self._log = (*tables, *unstamped, self.start.folder, limits.MAX_PATHS, self.note)
        _outside.set_watched(self._log, True)

    def leave_to_parent(self) -> None:
        """Stop watching in a forked child, without reading the parent's journal."""
        self._position = None
        self.turn_off()

    def turn_off(self) -> None:
        if self._log is not None:
            _outside.set_watched(self._log, False)
            self._log = None
        if self._position is not None:
            try:
                self.read_journal()
            except Exception as error:
                self.fail(error)
            finally:
                self._position = None
                journals.stop_listening()

    def read_journal(self) -> None:
        """Record what native code and child processes have done since the last call."""
        assert self._position is not None
        entries, self._position = _outside.read_journal(self._position)
        here = self.start.folder if working_folder() == self.start.folder else None
        probed, removed = [], {name for event, _, name, *_ in entries if event == _outside.REMOVE}
        vanished: dict[bytes, dict[int, int]] = {}
        for event, folder, name, time_, stamp in entries:
            path = name if folder == here else os.path.join(folder, name)
            if any(began <= time_ <= ended for began, ended in self._imports):
                self.kept.add(path)
            if event == _outside.READ:
                self.background.add(path, time_, stamp)
            elif event == _outside.PROBE:
                probed.append(path)
            elif event == _outside.READ_VARIABLE:
                self.variables.setdefault(name, False)
            elif event == _outside.FAILURE:
                self.fault = "what one of its workers read could not be observed"
            elif event == _outside.MAKE_FOLDER:
                self._note_write(_outside.WRITE_ASIDE, path, time_, stamp)
            elif event in _WRITES:
                self._note_write(event, path, time_, stamp)
            elif event == _outside.CREATED:
                if stamp and name not in removed and not os.path.lexists(path):
                    vanished.setdefault(os.path.dirname(path), {})[inode_in(stamp)] = time_
            elif event == _outside.UPDATE:
                self._note_update(path, time_, stamp)
            elif event == _outside.RUN_PROGRAM:
                self.program_files.setdefault(path, Write(time_, stamp, False))
            elif event != _outside.LIST or path not in _SCRATCH_FOLDERS:
                self.note(event, path)
        for path in probed:
            if path not in self.background.paths and path not in self.reads and self.counts(path):
                self.probes.setdefault(path, _outside.stamp(path)[0])
        for folder, times in vanished.items():
            self._find_renamed(folder, times)

    def _find_renamed(self, folder: bytes, times: dict[int, int]) -> None:
        """Find by inode the files that were renamed without libc, as Rust's `tempfile` does.
        `times` has when each inode was written."""
        with contextlib.suppress(OSError), os.scandir(folder or b".") as entries:
            for entry in (each for each in entries if each.inode() in times):
                path = os.path.join(folder, entry.name)
                self._note_write(_outside.WRITE, path, times[entry.inode()], None)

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

    def _note_write(self, event: int, path: bytes, time_: int, stamp: bytes | None) -> None:
        is_appended = event == _outside.APPEND
        earlier = self.written.get(path)
        if earlier is None or time_ < earlier.time:
            self.written[path] = Write(time_, stamp, is_appended)
        if is_appended:
            size = size_in(stamp) if stamp else 0
            self.output_sizes[path] = min(self.output_sizes.get(path, size), size)
        elif event != _outside.WRITE_ASIDE:
            self.output_sizes[path] = outputs.REWRITTEN

    def _write(self, path: bytes, _: bool, event: int = _outside.WRITE) -> None:
        earlier = self.output_sizes.get(path)
        if earlier == outputs.REWRITTEN or (earlier is not None and event == _outside.APPEND):
            return
        path_type, stamp, _ = _outside.stamp(path)
        if path_type != _outside.PATH_FOLDER:  # `tempfile` reports the folder as the file it opens
            self._note_write(event, path, time.time_ns(), stamp if path_type else None)

    def _make_folder(self, path: bytes, kept: bool) -> None:
        self._write(path, kept, _outside.WRITE_ASIDE)
        if _users_frame(_FOLDER_MAKERS) is not None:
            self.output_sizes.setdefault(path, outputs.MADE_FOLDER)

    def _run_program(self, audited: tuple[Any, ...], kept: bool) -> None:
        for event, path in programs.events_of(audited):
            if working_folder() != self.start.folder:
                path = os.path.join(working_folder(), path)
            if event == _outside.READ:
                self.read(path, kept)
            elif path not in self.program_files:
                self.program_files[path] = Write(time.time_ns(), _stamp_if_exists(path), False)
                if kept:
                    self.kept.add(path)

    def _note_import(self, began: int | None, _: bool) -> None:
        if began is not None:
            outer = [each for each in self._imports if each[0] < began]
            self._imports = [*outer, (began, time.time_ns())]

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
        self.updated.setdefault(path, stamp := _stamp_if_exists(path))
        if stamp is not None:
            self.read(path, kept)

    def _note_update(self, path: bytes, time_: int, stamp: bytes | None) -> None:
        if path.endswith(b"-wal") and os.path.isfile(path[:-4]):  # SQLite has attached a database
            self.databases.setdefault(path[:-4], database_log_stamp(path[:-4]))
        if path not in self.updated:
            self.updated[path] = stamp
            if stamp is not None:
                self.reads.setdefault(path, stamp)

    def _list(self, path: bytes, _: bool) -> None:
        if path in self.listings or self.sorter.folder(path)[0] is not PathKind.PLAIN:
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
        if may_write:
            self._update(path, kept)
        else:
            self.read(path, kept)

    def _execute(self, code: CodeType, _: bool) -> None:
        """Note what an `eval` or an import runs. A module counts by its source, not its `.pyc`."""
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
        if _users_frame(_VARIABLE_SETTERS) is None:
            self.library_variables.add(os.fsdecode(name))

    def _list_variables(self, *_: object) -> None:
        self.lists_variables = True

    def forget_reads(self) -> None:
        """Drop the reads that have been settled, and keep the writes."""
        self.reads, self.probes, self.listings, self.links, self.program_files = {}, {}, {}, {}, {}
        self.background = self.background.emptied()

    def forget_unkept(self) -> None:
        self.background.discard()
        tables: tuple[dict[bytes, Any], ...] = self.reads, self.probes
        for table in tables:
            for path in table.keys() - self.kept:
                del table[path]

    def counts(self, path: bytes) -> bool:
        return self.sorter.of(path) is not PathKind.NOISE and not self.ignored.path(path)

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
        if len(self.background) + len(self.reads) > limits.MAX_PATHS:
            self.fault = self.fault or limits.too_many_paths()
        self.background.hand_over(batch, is_wanted=self.fault is None)

    def fail(self, error: Exception, _: bool = False) -> None:
        """Record an error of ours, so that the program goes on and the result is not reused."""
        is_refusal(error, False)  # raises it again if it came from a signal handler
        self.fault = f"what it read could not be observed ({type(error).__name__}: {error})"


_HANDLERS: dict[int, Any] = {
    _outside.READ: Watch.read,
    _outside.WRITE: Watch._write,
    **{event: functools.partial(Watch._write, event=event) for event in _WRITES[1:]},
    _outside.RUN_PROGRAM: Watch._run_program,
    _outside.IMPORTED: Watch._note_import,
    _outside.MAKE_FOLDER: Watch._make_folder,
    _outside.FIND_CLASS: Watch._find_class,
    _outside.UPDATE: Watch._update,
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
