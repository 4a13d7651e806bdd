"""Lets a hit skip a run that changes the program's state only if the cache's own key would too.

A function that trains the model which it is given is right without this package, if the cache never
hits for it. With a stable key the model would stay untrained. So such a run leaves an `.effects`
file with the key that the cache would have used by itself, and is made again unless that is still
the same.
"""

import contextlib
import json
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from .._fingerprint.unreadable import is_refusal
from .._fingerprint.walks import Scope, reached_by
from .._torch.rules.tensors import is_tensor_class
from . import notes
from .harmless import Harmless
from .keys import KeyWalk
from .lazy_state import ABSENT, emptied
from .slots import contents, slots_of

#: The cache's own key is slow. Past these it is computed only if the code seems to change state.
_SMALL_OBJECTS, _SMALL_BYTES = 5000, 16 * 2**20


class Note(NamedTuple):
    """What an `.effects` file holds."""

    is_lasting: bool  # or else all that the run changed was harmless
    own_key: str | None = None
    patterns: tuple[str, ...] = ()  # for `ignore`
    #: For each module that the key reads, "1" if the run put it in eval mode, or else "0".
    evals: str = ""
    #: The variables that it set, which matter only if the program goes on to use them.
    assigned: tuple[str, ...] = ()
    #: Anything else that it did and a hit would not, in words that follow "since".
    other: str = ""
    #: Torch's settings that it left changed, with their values.
    switched: tuple[tuple[str, str], ...] = ()
    #: For each tensor of its result that requires grad, the name of its `grad_fn`, or "".
    nodes: tuple[str, ...] = ()


def read_note(path: Path) -> Note | None:
    if (text := notes.read(path)) is None:
        return None
    try:
        fields = json.loads(text)
        return Note(
            fields["is_lasting"] is not False,
            fields["own_key"],
            tuple(map(str, fields["patterns"])),
            str(fields["evals"]),
            tuple(map(str, fields["assigned"])),
            str(fields["other"]),
            tuple((str(name), str(value)) for name, value in fields["switched"]),
            tuple(map(str, fields["nodes"])),
        )
    except (ValueError, TypeError, KeyError, RecursionError):
        return Note(True)


def write_note(path: Path, note: Note) -> None:
    notes.write(path, json.dumps(note._asdict()))


def amend_note(path: Path, **fields: Any) -> None:
    with contextlib.suppress(OSError):
        write_note(path, (read_note(path) or Note(False))._replace(**fields))


class LastingWalk(KeyWalk):
    """Leaves out what is harmless, and counts any other tally."""

    def leave_out(self, harmless: Harmless) -> None:
        found = ((id(each), harmless.among(each, slots_of(each))) for each in harmless.holders)
        self._left_out = {address: slots for address, slots in found if slots}
        self.overrides.update({address: {} for address in self._left_out})

    def passes_tallies_of(self, holder: object) -> bool:
        return False

    def unfill(self, holder: object, entries: dict[Any, Any]) -> dict[Any, Any]:
        entries = super().unfill(holder, entries)
        slots = self._left_out.get(id(holder))
        return emptied(holder, entries, dict.fromkeys(slots, ABSENT)) if slots else entries


def is_array(value: object) -> bool:
    return is_tensor_class(type(value)) or type(value).__name__ == "ndarray"


def _size_of(array: Any) -> int:
    return int(array.numel() * array.element_size() if hasattr(array, "numel") else array.nbytes)


def _is_small(reached: list[Any]) -> bool:
    arrays = filter(is_array, reached)
    return len(reached) <= _SMALL_OBJECTS and sum(map(_size_of, arrays)) <= _SMALL_BYTES


def attempt(compute: Callable[[], str | None]) -> str | None:
    """None if there is no such digest."""
    try:
        return compute()
    except Exception as error:
        is_refusal(error, False)  # raises it again if it came from a signal handler
        return None


class Effects:
    """Finds out whether a run changes more than what is harmless.

    Args:
        value: The transform and its arguments.
        harmless: Its variables that do not count.
        new_walk: Makes a walk of the class that it is given.
    """

    def __init__(self, value: object, harmless: Harmless, new_walk: Callable[..., Any]) -> None:
        self._value, self.harmless, self._new_walk = value, harmless, new_walk
        self._before: str | None = None
        self._assigned: set[tuple[str, int]] = set()
        #: The cache's own key as the run began, if it has one and that was worth computing.
        self.own_key: str | None = None

    def _walk(self, scope: Scope = Scope.ANY) -> LastingWalk:
        walk: LastingWalk = self._new_walk(None, scope, LastingWalk)
        walk.leave_out(self.harmless)
        return walk

    def _digest(self) -> str | None:
        return attempt(lambda: self._walk().digest(self._value))

    def reached(self) -> list[Any]:
        """What the value leads to other than through a harmless variable."""
        walk, reached = self._walk(Scope.NONE), list[Any]()
        walk.reached = reached
        walk.fingerprint(self._value)
        return reached

    def begin(self, reached: list[Any], own_key: Callable[[], str | None]) -> None:
        self._assigned = self._outlines()

        def is_wanted() -> bool:
            names = {name for name, _ in self._assigned}
            return bool(self.harmless.expects_changes() or self.harmless.needed_later(names))

        self.own_key = attempt(lambda: own_key() if _is_small(reached) or is_wanted() else None)
        self._before = self._digest()

    def _outlines(self) -> set[tuple[str, int]]:
        def outline(value: Any) -> int:
            is_dict = issubclass(type(value), dict)
            size = len(value) if type(value) in (list, set, deque) else 0
            return size + contents((value, *(dict.values(value) if is_dict else ())))

        return {(name, outline(value)) for name, value in self.harmless.assigned()}

    def assigned(self) -> tuple[str, ...]:
        """Return the variables that have other values than before the run."""
        return tuple(sorted({name for name, _ in self._outlines() - self._assigned}))

    def are_lasting(self) -> bool:
        """Call this once the run has ended."""
        if self._before is None or self._digest() != self._before:
            return True
        loaded = self.harmless.loaded_values()
        return bool(loaded) and not self.harmless.are_steady(reached_by(loaded))
