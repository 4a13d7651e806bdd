"""Writes a shard's calls to its file, with what each depends on."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ... import _outside
from ..._inputs import findings, inputs
from ..._inputs.collectors import Collector
from ..._inputs.count_files import CountLines
from ..._inputs.findings import Findings
from ..._inputs.inputs import Inputs
from ..._inputs.static_inputs import StaticInputs
from . import blocks, files, store, temporary_files
from .blocks import OwnInputs
from .columns import Converter, UnstorableError
from .keys import Keys
from .makers import Maker, paths_of
from .state_checks import StateChangedError

if TYPE_CHECKING:
    from .plans import Plan

#: Output is not worth storing if it is over both of these.
_MAX_BYTES_A_ROW, _MAX_BYTES_A_SECOND = 16_000, 20_000_000


class Recorder:
    def __init__(
        self, plan: "Plan", collector: Collector, maker: Maker, keys: Keys, converter: Converter
    ) -> None:
        self._plan, self._collector, self._keys, self._converter = plan, collector, keys, converter
        self._environment = dict(os.environ)
        self._heard = len(collector.found)
        #: What all the calls from now on depend on, and those of them that are written.
        self._shared: Inputs = _outside.unpack(plan.inputs)
        self._written: Inputs = {}
        self._writer: store.Writer | None = None
        self._size = 0
        self._pending, self._tally = maker.pending, maker.tally
        #: What the first call has made of the state, if it changed it.
        self.state = ""
        #: What that call read.
        self._opening: Inputs | None = None

    def _new_inputs(self, marks: CountLines) -> Inputs:
        collector, watch = self._collector, self._collector.watch
        fresh, self._heard = collector.found[self._heard :], len(collector.found)
        if fault := next(filter(None, (each.fault for each in fresh)), None):
            raise StateChangedError(fault)
        for each in fresh:
            sizes = each.output_sizes.items()
            each.output_sizes = {k: v for k, v in sizes if not temporary_files.is_noted(k)}
        found = findings.combine(fresh, watch.start, self._environment, self._plan.own_files, marks)
        if written := inputs.outputs_in(found):
            raise StateChangedError(f"it writes {inputs.shown(inputs.name_in(written[0]))}")
        return found

    def settle(self, marks: CountLines, *, shares_all: bool = False) -> OwnInputs:
        """Call this while the collector is paused. Return the inputs of single calls, and add the
        rest to those of all. Raises StateChangedError."""
        watch = self._collector.watch
        paths = set() if shares_all else paths_of(self._pending)
        paths -= paths & watch.kept | paths & watch.updated.keys()
        own, rest = blocks.split(self._new_inputs(marks), paths)
        inputs.merge(self._shared, rest)
        if self._opening is None:
            self._opening = own.inputs
        return own

    def share(self, named: StaticInputs) -> None:
        """For what a load has brought, such as a handle on a file that no call opens again."""
        watch = self._collector.watch
        self._collector.found.append(Findings(named.add_to_watch(watch)))
        for made in self._pending:
            made.paths = [tuple(p for p in each if p not in watch.reads) for each in made.paths]
        self._collector.settle()

    def _open(self) -> store.Writer:
        plan = self._plan
        about = {"name": plan.name, "state": self.state, "anchors": plan.anchors}
        first = files.encode(about, inputs=_outside.pack(self._opening or {}))
        path = Path(str(plan.folder), f"{plan.run}-{secrets.token_hex(4)}{files.SUFFIX}")
        return store.Writer(path, plan.max_size, first)

    def _frames(self, own: OwnInputs) -> Iterable[bytes]:
        if new := {k: v for k, v in self._shared.items() if self._written.get(k) != v}:
            yield from files.encode({}, inputs=_outside.pack(new))
            self._written |= new
        yield from blocks.encode(self._pending, self._keys, own, self._converter)

    def write(self, own: OwnInputs) -> None:
        """Store the pending calls. Raises UnstorableError."""
        pieces = list(self._frames(own))
        self._size += sum(len(each) for each in pieces)
        tally = self._tally
        if self._size > max(_MAX_BYTES_A_ROW * tally.rows, _MAX_BYTES_A_SECOND * tally.seconds):
            raise UnstorableError("its output is large for the time that it takes")
        self._writer = self._writer or self._open()
        try:
            self._writer.write(pieces)
        except store.NoRoomError as error:
            raise UnstorableError(str(error)) from None
        except OSError as error:
            self.discard()  # the result itself may need the room
            raise UnstorableError(f"they cannot be written ({error.strerror})") from None

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def discard(self) -> None:
        if self._writer is not None:
            self._writer.discard()
