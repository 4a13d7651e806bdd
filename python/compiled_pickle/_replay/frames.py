"""A stored frame, made ready to be checked and run."""

import io
import itertools
import pickle
import weakref
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from .. import _core
from . import code, reasons, runtime
from .linking import Linker
from .payload import Frame
from .steps import Row

_serials = itertools.count()


def _remove(scope: dict[str, Any], names: list[str]) -> None:
    for name in names:
        scope.pop(name, None)


def runnable(rows: tuple[Row, ...]) -> tuple[Row, ...]:
    """Put the functions of `runtime.py` in place of their names."""
    calls = ("result", "passes", "known")
    return tuple(
        (row[0], row[1], runtime.bound_function(*row[2])) if row[0] in calls else row
        for row in rows
    )


class Installed(NamedTuple):
    """A frame's bytecode, ready to run with one function's globals."""

    scope: dict[str, Any]
    found: tuple[Any, ...]  # the objects among its constants
    bytecode: CodeType  # takes the arguments of the function that it replaces
    flat: CodeType  # takes the values of that function's parameters


class LoadedFrame:
    """A stored frame that has been unpickled. Its kernels are loaded once its guards have held.

    Attributes:
        check: Takes the roots. If the guards hold, returns a tuple of the objects among the
            bytecode's constants. Otherwise returns the index of the step that failed.
    """

    def __init__(self, stored: Frame, frame_code: CodeType) -> None:
        body = io.BytesIO(stored.body)
        self._frozen, self._links, self._rows = pickle.load(body)
        self._backward = pickle.load(body)
        self.stored, self.names = stored, (*code.parameters(frame_code), *frame_code.co_freevars)
        # The names are Dynamo's kind, so that fingerprints and picklers leave them out.
        serial = next(_serials)
        self._renamed = {name: f"__import_replay{serial}{name}" for name in self._links}
        self._filename = frame_code.co_filename
        self.check = _core.Guards(1 + len(self.names), runnable(self._rows)).check
        self.installed: Installed | None = None  # the latest
        self._resolved: dict[str, Any] = {}

    def install(
        self,
        scope: dict[str, Any],
        found: tuple[Any, ...],
        unpack: Callable[[str], Path | None],
        resume: Callable[..., Any],
    ) -> "Installed":
        """Add the globals that its bytecode needs, as Dynamo does, for as long as it lives."""
        linker, added = Linker(unpack, self._backward), {}
        for name, link in self._links.items():
            if link[0] == "resume":  # which depends on the scope
                added[self._renamed[name]] = resume(link[1].thaw(self._renamed), link[2], scope)
                continue
            if name not in self._resolved:
                self._resolved[name] = linker.resolve(link)
            added[self._renamed[name]] = self._resolved[name]
        if not added.keys() <= scope.keys():
            scope.update(added)
            weakref.finalize(self, _remove, scope, list(added)).atexit = False
        bytecode = self._frozen.thaw(self._renamed, found).replace(co_filename=self._filename)
        self.installed = Installed(scope, found, bytecode, code.all_positional(bytecode))
        return self.installed

    def why_not(self, roots: tuple[Any, ...], step: int) -> str:
        """Say why a step failed. The steps before it are run again, to see what they read."""
        filled = len(roots) + sum(row[0] in reasons.READS for row in self._rows[:step])
        rows = (*runnable(self._rows[:step]), ("slots", 0, tuple(range(filled))))
        values = _core.Guards(len(roots), rows).check(roots)
        return reasons.of_step(self._rows, step, self.names, lambda slot: values[slot])  # type: ignore[index]
