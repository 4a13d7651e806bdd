"""Decides whether a stored result may stand in for its run, and notes what a run did besides.

`effects.py` finds the changes that a program may need, and `trails.py` leads later calls past those
that a hit has skipped.
"""

import functools
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _settings
from .._fingerprint.paths import Together
from .._torch import ambient
from .._torch.parts import is_module
from . import effects, misses
from .changes import Snapshot
from .effects import Effects, Note, attempt
from .harmless import Harmless
from .later_uses import bare
from .lazy_state import Fill, note_switched
from .trails import Step

if TYPE_CHECKING:
    from .open_outputs import OpenOutputs
    from .runs import Call

#: The transforms of which it has been said that they run without an earlier call's changes.
_told: set[str] = set()


class Stock(NamedTuple):
    """How a cache keys a call by itself. Each gives None, or raises, if that would never hit."""

    key: Callable[[], str | None] = lambda: None
    of_function: Callable[[], str | None] = str  # as far as it reads the function's state


class Skipping:
    """
    Args:
        call: The cache's call.
        transform: The same object for each call of the transform.
        parts: All that the key depends on.
        reached: The objects that the key read.
        folder: Where this package keeps its own files in the cache.
    """

    def __init__(
        self,
        call: "Call",
        transform: object,
        parts: dict[str, Any],
        reached: list[Any],
        folder: Path,
    ) -> None:
        self._call, self._transform, self._parts = call, transform, parts
        self._reached, self._folder = reached, folder
        self._step = Step(transform, folder, self._state)
        self._snapshot: Snapshot | None = None
        self._is_followed = False
        self._training: list[bool] = []
        self._switches: dict[str, str] = {}
        self._outputs: OpenOutputs | None = None

    def _digest(self, value: object) -> str:
        return str(self._call.new_walk(None).digest(value))

    def _state(self) -> str:
        return self._digest(self._call.function)

    def _rest(self) -> str:
        given = self._parts["arguments"].items()
        arguments = {name: value for name, value in given if value is not self._call.function}
        return self._digest((self._call.verb, self._parts.get(misses.INPUT), arguments))

    @functools.cached_property
    def _effects(self) -> Effects:
        harmless = Harmless(self._reached, self._call.function, self._call.steady)
        together = Together(self._call.function, self._parts["arguments"])
        return Effects(together, harmless, self._call.new_walk)

    @functools.cached_property
    def _modules(self) -> list[Any]:
        return list({id(each): each for each in self._reached if is_module(each)}.values())

    @functools.cached_property
    def _stock_key(self) -> str | None:
        return attempt(self._call.stock.key)

    def would_hit(self) -> bool:
        """Whether the cache has a key of its own that might be the same in another process."""
        return self._stock_key is not None

    @property
    def _lacks_changes(self) -> bool:
        return self._step.trail is not None and self._step.trail.lacks_changes

    def _note_file(self, key: str) -> Path:
        return self._folder / f"{key}.effects"

    def claim_state(self, unreached: Iterable[tuple[Fill, Any]]) -> None:
        """Have the runs of other transforms made again, if this one needs what they did.

        Args:
            unreached: The lazily filled slots that it reads without reaching their loaders.
        """
        if not (others := self._step.others()):
            return
        unloaded = {
            fill.transform for fill, name in unreached if not self._effects.harmless.assigns(name)
        }
        reached = self._effects.reached() if any(trail.changes for trail in others) else []
        for trail in others:
            is_read = trail.changes and trail.changes.are_among(reached, self._effects.harmless)
            if is_read or trail.transform in unloaded:
                trail.claim()

    def follow(self, key: str) -> str | None:
        """Return the key that this call has when no earlier run is skipped, if that is another."""
        self._is_followed = True
        return self._step.follow(key, self._rest, self._call.stock.of_function)

    def _needed_later(self, assigned: Iterable[str]) -> list[str]:
        """Only a variable's name is known, so any pattern that ends in that name leaves it out."""
        ignored = {word for each in self._call.ignore for word in re.findall(r"\w+", each)[-1:]}
        names = [name for name in assigned if bare(name) not in ignored]
        return self._effects.harmless.needed_later(names) if names else []

    def objection(self, key: str) -> str | None:
        """Say why the run whose result has this key must be made again, if it must."""
        state, note = self._step.state_after(key), effects.read_note(self._note_file(key))
        # Release 0.2 noted that the state changed, and not how.
        note = note or Note(is_lasting=state is not None)
        heading = f"{self._call.name} runs again, since it changes"
        changed = ", ".join(note.patterns)
        way_out = f"configure(ignore={list(note.patterns) if changed else '[...]'})"
        if state == "":
            return (
                f"{heading} {changed or 'state'}, which a later transform reads. "
                f"If no result depends on that: {way_out}"
            )
        if note.evals and len(note.evals) != len(self._modules):
            return f"{heading} the mode of a model"
        needed = self._needed_later(note.assigned)
        if not (note.is_lasting or note.other or needed) or self._lacks_changes:
            return None
        if note.own_key is not None and note.own_key == self._stock_key:
            return None
        if note.other:
            return f"{self._call.name} runs again, since {note.other}"
        if not note.is_lasting:
            return f"{heading} {bare(needed[0])}, which the program goes on to use"
        if not changed:
            return f"{heading} its arguments or its own state, which a hit would skip"
        return f"{heading} {changed}, which a hit would skip. If nothing depends on that: {way_out}"

    def skipped(self, key: str) -> None:
        if (note := effects.read_note(self._note_file(key))) is None:
            return
        self._step.skipped(key, is_lasting=note.is_lasting)
        if note.evals:
            switched = [m for m, flag in zip(self._modules, note.evals, strict=True) if flag == "1"]
            for module in switched:
                module.training = False
            note_switched(switched, self._transform)
        if note.switched:
            ambient.set_switches(dict(note.switched))

    def begin(self, reached: list[Any]) -> None:
        """`reached` also has what earlier runs filled."""
        from .open_outputs import OpenOutputs

        name = self._call.name
        is_heard = _settings.current.explain_misses is not False
        if self._lacks_changes and is_heard and name not in _told:
            _told.add(name)
            print(
                f"compiled_pickle: {name} changes its own state as it runs, and now runs without "
                "the changes of an earlier call that hit the cache; build that state beforehand, "
                "or compute that call again",
                file=sys.stderr,
            )
        self._training = [each.training for each in self._modules]
        self._switches, self._outputs = ambient.switches(), OpenOutputs(reached)
        self._effects.begin(reached, lambda: self._stock_key)
        self._step.state_before()
        # With no key of the cache's own, a run that writes to an array is made again in any case.
        digest = functools.partial(_attempted, self._digest) if self._effects.own_key else None
        self._snapshot = Snapshot(reached, digest)

    def _note(self, patterns: Callable[[], list[str]]) -> Note:
        is_lasting = self._effects.are_lasting()
        flags = zip(self._modules, self._training, strict=True)
        evals = "".join("1" if was and not module.training else "0" for module, was in flags)
        written = self._outputs.written() if self._outputs else None
        now = ambient.switches().items()
        return Note(
            is_lasting,
            self._effects.own_key,
            tuple(patterns() if is_lasting else ()),
            evals if "1" in evals else "",
            self._effects.assigned(),
            f"it writes to {written}, which the program has opened" if written else "",
            tuple((name, value) for name, value in now if self._switches.get(name, value) != value),
        )

    def amender(self, key: str) -> Callable[..., None]:
        """Return a function that sets fields of the run's note. It keeps no model alive."""
        return functools.partial(effects.amend_note, self._note_file(key).absolute())

    def nodes_of(self, key: str) -> tuple[str, ...]:
        note = effects.read_note(self._note_file(key))
        return note.nodes if note else ()

    def reaches_any(self, values: list[Any]) -> bool:
        return not set(map(id, values)).isdisjoint(map(id, self._reached))

    def ran(self, key: str, has_filled: bool, patterns: Callable[[], list[str]]) -> None:
        """`patterns` returns those for `ignore` that leave out what the run changed."""
        path, snapshot = self._note_file(key), self._snapshot
        note = Note(True, self._effects.own_key)  # unless it can be compared, it changed anything
        is_noted = True
        try:
            if snapshot is None:
                return
            note, has_moved = self._note(patterns), self._step.has_moved()
            is_noted = has_moved or note != Note(False, note.own_key)
        finally:
            effects.write_note(path, note) if is_noted else path.unlink(missing_ok=True)
        is_lasting = note.is_lasting
        trail = self._step.ran(key, is_of_note=is_lasting or has_filled)
        if trail is not None and (is_lasting or has_moved):
            trail.can_be_followed &= self._is_followed and has_moved
            snapshot.compare(trail.changes, is_lasting=is_lasting)


def _attempted(digest: Callable[[object], str], value: object) -> str | None:
    return attempt(lambda: digest(value))
