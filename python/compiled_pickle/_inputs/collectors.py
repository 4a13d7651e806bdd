"""Gathers the findings of one process's part in a run."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from . import findings, inputs, journals
from .findings import Findings
from .inputs import Inputs
from .watch import RunStart, Watch

#: The runs in progress. Each also depends on the inputs of the cached calls inside it.
_under_way: list["Collector"] = []


class Collector:
    """A context manager that watches a run, and appends what it sees to `found`."""

    def __init__(self, start: RunStart, own_files: Iterable[str], found: list[Findings]) -> None:
        self.watch, self.found = Watch(start, own_files), found

    def __enter__(self) -> "Collector":
        self._turn_on()
        _under_way.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.watch.turn_off()
        with contextlib.suppress(ValueError):  # this is a fork
            _under_way.remove(self)

    def _turn_on(self) -> None:
        try:
            self.watch.turn_on()
        except Exception as error:
            self.watch.fail(error)

    def settle(self) -> Findings:
        """Stop watching, and add what was seen to `found`."""
        self.watch.turn_off()
        self.found.append(own := findings.settle(self.watch))
        self.watch.kept.update(own.kept)
        self.watch.forget_reads()
        return own

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop watching while this package works between two calls of the transform."""
        self.settle()
        try:
            yield
        finally:
            self._turn_on()


def without_draws(found: Inputs) -> Inputs:
    return {key: value for key, value in found.items() if key[:1] != inputs.RANDOM_STATE}


def add_to_outer_runs(found: Inputs, folder: bytes) -> None:
    """Give a call's inputs to the runs around it. They see its random draws by themselves."""
    for outer in list(_under_way):
        nested = inputs.rebased(found, folder, outer.watch.start.folder)
        outer.found.append(Findings(without_draws(nested)))


def add_findings_to_outer_runs(found: Findings, inner: Collector) -> None:
    for outer in list(_under_way):
        if outer is not inner and outer.watch.start.folder == inner.watch.start.folder:
            outer.found.append(found)


def _after_fork() -> None:
    while _under_way:
        _under_way.pop().watch.leave_to_parent()
    journals.after_fork()


os.register_at_fork(after_in_child=_after_fork)
