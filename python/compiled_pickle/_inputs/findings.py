"""Turns what a watch saw into inputs, without noise."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import TypeVar

from .. import _outside
from . import credentials, digests, inputs, limits, outputs, packages, random_state
from .count_files import CountLines
from .digests import NO_STAMP, digest
from .inputs import Ignored, Inputs, working_folder
from .path_kinds import HUB_FOLDER, PathKind, PathSorter
from .watch import Listing, RunStart, Watch, Write, database_log_stamp

_Item = TypeVar("_Item")


@dataclasses.dataclass
class Findings:
    """What one process found. Workers send theirs to the parent, which calls `combine`."""

    inputs: Inputs = dataclasses.field(default_factory=dict)
    #: Names of the inputs that were read into a place where no fingerprint looks.
    kept: set[bytes] = dataclasses.field(default_factory=set)
    #: Inputs to leave out if any process of the run wrote their paths.
    unless_written: list[bytes] = dataclasses.field(default_factory=list)
    # The real paths that it wrote. Only the parent knows what all the workers wrote.
    written: set[bytes] = dataclasses.field(default_factory=set)
    #: The files that it may have left behind. See `outputs.as_inputs`.
    output_sizes: dict[bytes, int] = dataclasses.field(default_factory=dict)
    #: The files that it read and that look like secrets.
    secrets: set[bytes] = dataclasses.field(default_factory=set)
    listings: dict[bytes, Listing] = dataclasses.field(default_factory=dict)
    variables: set[bytes] = dataclasses.field(default_factory=set)
    lists_variables: bool = False
    #: The global random generators that it drew from.
    drawn: set[str] = dataclasses.field(default_factory=set)
    too_large: list[bytes] = dataclasses.field(default_factory=list)
    fault: str | None = None


def _is_within(real: bytes, paths: set[bytes]) -> bool:
    """Whether a real path, or a folder above it, is among `paths`."""
    while real and paths:
        if real in paths:
            return True
        real = real.rpartition(b"/")[0]
    return False


def _hub_refs(sorter: PathSorter, paths: Iterable[bytes]) -> list[bytes]:
    """Return the Hub cache's `refs` files that point to the snapshots which hold `paths`. A first
    download writes them without reading them."""
    folders = (HUB_FOLDER.match(sorter.real(path)) for path in paths)
    refs = []
    for repository, commit in {(f[1], f[3]) for f in folders if f and f[2] == b"snapshots"}:
        found = digests.file_digests(inputs.matches_of(os.path.join(repository, b"refs")))
        refs += [path for path, value in found.items() if value == digest(commit)]
    return refs


class _FindingsBuilder:
    def __init__(self, watch: Watch) -> None:
        self.watch, self.sorter = watch, watch.sorter
        self.found = Findings(lists_variables=watch.lists_variables)
        self.prefix = b"" if working_folder() == watch.start.folder else watch.start.folder
        watch.background.finish(watch.reads, watch.probes)
        # Another thread may still be in the hook, so each table is copied in one step.
        self.reads, self.probes = self._rebased(watch.reads), self._rebased(watch.probes)

    def _rebased(self, table: dict[bytes, _Item]) -> dict[bytes, _Item]:
        """Copy a table, with absolute paths if the run has changed the working folder."""
        table = table.copy()
        if not self.prefix:
            return table
        return {os.path.join(self.prefix, path): item for path, item in table.items()}

    def _find_updated(self) -> dict[bytes, bool]:
        """Of the files that were opened for update, return those that changed, and whether each
        was there before."""
        changed, updated = {}, self._rebased(self.watch.updated)
        for path, before in updated.items():
            path_type, stamp, _ = _outside.stamp(path)
            if before is None and path_type == _outside.PATH_MISSING:
                self.probes.setdefault(path, path_type)
            elif stamp != before and (before is None or path_type != _outside.PATH_FOLDER):
                changed[path] = before is not None
        for path, before in self._rebased(self.watch.databases).items():
            now = database_log_stamp(path)
            if before is not None and now is None and path in self.reads:
                # Closing it moved another writer's changes from the log into the database.
                self.reads[path] = _outside.stamp(path)[1]
                changed.pop(path, None)
            elif path in updated and now != before:
                changed[path] = updated[path] is not None
        return changed

    def _was_read_first(self, path: bytes, first: Write) -> bool:
        """Whether the run read what a file held before the run wrote to it."""
        if first.stamp is None or not digests.size_in(first.stamp):
            return False
        if inputs.FILE + path in self.watch.background.inputs:
            return True
        if path not in self.reads or (path in self.watch.updated and not first.keeps_content):
            return False  # HDF5 opens a file for update before it empties it
        time = self.watch.background.time_of(path)
        return (
            first.keeps_content
            or self.reads[path] == first.stamp
            or (time or first.time) < first.time
        )

    def _read_first(self, written: dict[bytes, Write]) -> list[bytes]:
        """Return the files that the run read, under any spelling, before it wrote to them."""
        old = {self.sorter.real(path): first for path, first in written.items() if first.stamp}
        names = {os.path.basename(path) for path in old}
        read = (*self.reads, *(key[1:] for key in self.watch.background.inputs)) if old else ()
        alike = (path for path in read if path.rpartition(b"/")[2] in names)
        pairs = ((path, old.get(self.sorter.real(path))) for path in alike)
        return [path for path, first in pairs if first and self._was_read_first(path, first)]

    def _find_written(self) -> None:
        written, left = self._rebased(self.watch.written), self._rebased(self.watch.output_sizes)
        for path, given in self._rebased(self.watch.program_files).items():
            path_type, stamp, _ = _outside.stamp(path)
            if path_type == _outside.PATH_FILE and stamp == given.stamp:
                self.reads.setdefault(path, stamp)
            elif path_type == _outside.PATH_FILE:
                written.setdefault(path, given)
                left.setdefault(path, outputs.REWRITTEN)
        edited = self._read_first({path: written[path] for path in written.keys() & left.keys()})
        for path, was_there in self._find_updated().items():
            if was_there and path not in written:
                edited.append(path)
            left[path] = outputs.REWRITTEN
        for path, first in written.items():
            is_old = (
                first.stamp is not None
                and digests.change_time_in(first.stamp) < self.watch.start.time
            )
            if is_old and path in left and not os.path.lexists(path):
                left[path] = outputs.REMOVED
        made = (path for path, size in left.items() if size != outputs.MADE_FOLDER)
        self.found.written = set(map(self.sorter.real, (*written, *made)))
        for path, size in left.items():
            real = self.sorter.real(path)
            self.found.output_sizes[real] = min(self.found.output_sizes.get(real, size), size)
        for path in filter(self.watch.counts, edited):  # the next run would read something else
            if self.sorter.may_be_output(self.sorter.real(path)):
                self.found.inputs[inputs.FILE + path] = digests.unknown()
                self.reads.pop(path, None)

    def _is_own(self, path: bytes) -> bool:
        return _is_within(self.sorter.real(path), self.found.written)

    def _sort_reads(self) -> tuple[dict[bytes, bytes], list[bytes]]:
        plain, hub, installed = self.reads.copy(), [], set()
        for path in self.watch.ignored.among(self.reads):
            del plain[path]
        for path, kind in self.sorter.not_plain(tuple(plain)).items():
            del plain[path]
            if kind is PathKind.INSTALLED and not path.endswith(b".py"):  # such as spaCy's models
                installed.add(os.fsdecode(self.sorter.real(path)))
            elif kind is PathKind.HUB:
                hub.append(path)
            elif kind is PathKind.SECRET and self._may_be_secret(path):
                self.found.secrets.add(path)
            elif kind is PathKind.SECRET:
                plain[path] = self.reads[path]
        for name in {*filter(None, map(packages.name_of_file, installed)), *self.watch.packages}:
            self.found.inputs.update(inputs.measured(inputs.PACKAGE + os.fsencode(name)))
            self.found.kept.add(os.fsencode(name))
        return plain, hub

    def _may_be_secret(self, path: bytes) -> bool:
        is_as_read = _outside.stamp(path)[1] == self.reads[path] and not self._is_own(path)
        is_small = digests.size_in(self.reads[path]) <= credentials.MAX_SECRET_SIZE
        return is_as_read and is_small and len(self.found.secrets) < credentials.MAX_SECRET_FILES

    def _settle_changed_file(self, path: bytes, stamp: bytes) -> None:
        """Record a file that is very large, or that changed around the time of the run."""
        value = self.found.inputs.pop(inputs.FILE + path, None)
        is_new = digests.change_time_in(stamp) >= self.watch.start.time
        path_type, stamp_now, _ = _outside.stamp(path)
        if self._is_own(path):
            return
        if value is not None:
            # A subprocess may have written it for the run.
            self.found.inputs[(inputs.MADE if is_new else inputs.FILE) + path] = value
            if digests.size_in(stamp) > limits.MAX_FILE_SIZE:
                self.found.too_large.append(path)
        elif stamp_now == stamp:  # it may not be read
            self.probes.setdefault(path, path_type)
        elif not (is_new and path_type == _outside.PATH_MISSING):
            self.found.inputs[inputs.FILE + path] = digests.unknown()
            self.found.unless_written.append(inputs.FILE + path)

    def _settle_files(self) -> None:
        plain, hub = self._sort_reads()
        for path in self.sorter.spellings(self.found.written):
            self.watch.background.inputs.pop(inputs.FILE + path, None)
        found = inputs.rebased(self.watch.background.inputs, self.prefix, b"")
        found.update(self.found.inputs)
        self.found.inputs = found
        for path in _outside.digest_files(
            plain, found, self.watch.start.time, limits.MAX_FILE_SIZE
        ):
            self._settle_changed_file(path, plain[path])
        # A download counts as if it had been there, so that a newer one is noticed.
        refs = _hub_refs(self.sorter, hub)
        for path, value in digests.file_values(hub + refs).items():
            found[inputs.FILE + path] = value
        if not self.watch.kept.isdisjoint(hub):
            self.found.kept.update(refs)
        for path in self._rebased(self.watch.databases):
            if inputs.FILE + path in found:
                found.update(inputs.measured(inputs.DATABASE_LOG + path))

    def _is_plain(self, path: bytes) -> bool:
        is_data = self.sorter.of(path) in (PathKind.PLAIN, PathKind.SECRET)
        return is_data and not self.watch.ignored.path(path)

    def settle(self) -> Findings:
        found, watch = self.found, self.watch
        found.drawn = set(random_state.moved_since(watch.positions))
        self._find_written()
        self._settle_files()
        for path, path_type in self.probes.items():
            if path_type == _outside.PATH_FILE and inputs.FILE + path in found.inputs:
                continue
            if self._is_plain(path) and self.sorter.folder(path + b"/")[0] is PathKind.PLAIN:
                found.inputs[inputs.PROBE + path] = digests.of_probe(path_type)
                found.unless_written.append(inputs.PROBE + path)
        for path, target in self._rebased(watch.links).items():
            if self._is_plain(path):
                found.inputs[inputs.LINK + path] = digest(target) + NO_STAMP
                found.unless_written.append(inputs.LINK + path)
        for name, value in watch.lookups.items():
            found.inputs[inputs.LOOKUP + name] = value + NO_STAMP
        found.listings = self._rebased(watch.listings)
        variables = watch.variables.copy()
        found.variables = variables.keys() - watch.own_variables
        found.kept.update(self._rebased(dict.fromkeys(watch.kept.copy())))
        found.kept.update(name for name, is_kept in variables.items() if is_kept)
        found.inputs.update(watch.ignored.inputs())
        if len(found.inputs) > limits.MAX_PATHS:
            watch.fault = watch.fault or limits.too_many_paths()
        return found


def settle(watch: Watch) -> Findings:
    """Return the findings of a watch that is off. After an error they match nothing."""
    try:
        found = _FindingsBuilder(watch).settle()
    except Exception as error:
        watch.fail(error)
    if watch.fault is None:
        return found
    return Findings({inputs.INCOMPLETE: digests.unknown()}, watch.kept.copy(), fault=watch.fault)


def _of_variables(all_found: list[Findings], environment: Mapping[str, str], salt: bytes) -> Inputs:
    names = set(map(os.fsdecode, set().union(*(found.variables for found in all_found))))
    result = {}
    if any(found.lists_variables for found in all_found):
        names = {name for name in names if not credentials.is_session_variable(name)}
        result[inputs.VARIABLE_NAMES] = inputs.digest_of_variable_names(environment) + NO_STAMP
    for name in sorted(names):
        if not credentials.is_credential(name):
            salted = os.fsencode(name)
            if credentials.is_secret(name, environment.get(name)):
                salted += salt
            value = inputs.digest_of_variable(salted, environment)
            result[inputs.VARIABLE + salted] = value + NO_STAMP
    return result


def _of_listings(
    found: Findings, sorter: PathSorter, written: set[bytes], ignored: Ignored
) -> Inputs:
    result = {}
    by_folder: dict[bytes, set[bytes]] = {}
    for path in written if found.listings else ():
        folder, _, name = path.rpartition(b"/")
        by_folder.setdefault(folder + b"/", set()).add(name)
    for path, listing in found.listings.items():
        real = sorter.folder(path)[1]
        if not _is_within(real.rstrip(b"/"), written):
            own = by_folder.get(real, set())
            staying = sorted(name for name in own if os.path.lexists(real + name))
            value = inputs.digest_of_listing(path, set(listing.names) - own, ignored)
            key = b"\0".join([inputs.FOLDER + path, *staying])
            result[key] = value + (listing.stamp or NO_STAMP)
    return result


def combine(
    all_found: list[Findings],
    start: RunStart,
    environment: Mapping[str, str],
    own_files: Iterable[str],
    count_lines: CountLines,
) -> Inputs:
    """Return the inputs of a whole run, which began with `environment`."""
    sorter, ignored = PathSorter(start.folder, own_files), Ignored()
    written = set().union(*(found.written for found in all_found))
    salt = b"\0" + digest(start.folder).hex().encode()
    result = _of_variables(all_found, environment, salt)
    for path in set().union(*(found.secrets for found in all_found)):
        result.update(inputs.measured(inputs.SECRET + path + salt))
    for found in all_found:
        inputs.merge(result, _of_listings(found, sorter, written, ignored))
    for found in all_found:
        inputs.merge(result, found.inputs)
    for key in (key for found in all_found for key in found.unless_written):
        if _is_within(sorter.real(key[1:]), written):
            result.pop(key, None)
    left: dict[bytes, int] = {}
    for path, size in (item for found in all_found for item in found.output_sizes.items()):
        left[path] = min(left.get(path, size), size)
    result.update(outputs.as_inputs(left, sorter, ignored, count_lines))
    for key in list(filter(ignored, result)) if ignored.has_any else ():
        del result[key]
    result.update(ignored.inputs())
    return result


def kept_keys(found: Findings, result: Inputs) -> list[bytes]:
    """Return those of a run's inputs that outlive it in this process, unseen by any fingerprint."""
    if found.fault and found.kept:
        return [inputs.INCOMPLETE]
    if not found.kept:
        return []
    kinds = inputs.FOLDER, inputs.SECRET, inputs.VARIABLE  # more may follow the name in these keys
    longer = (key for key in result if b"\0" in key and key[:1] in kinds)
    keys = (bytes([kind]) + name for name in found.kept for kind in inputs.NAMED_KINDS)
    return [
        *(key for key in keys if key in result and key[:1] != inputs.OUTPUT),
        *(key for key in longer if inputs.name_in(key) in found.kept),
    ]
