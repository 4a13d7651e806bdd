"""Keys the state that a transform's own run filled as it was before that run.

A model behind a `cached_property`, an `lru_cache` or a global that starts as None counts, or
fine-tuning it would give stale rows. But then the first split of a `DatasetDict` would be keyed
empty and the others filled, and the next process, whose first split hits and fills nothing, would
miss. So a run notes what it filled, with a digest, and keys pass over it while that digest holds.
"""

import dataclasses
import sys
import weakref
from types import CellType
from typing import TYPE_CHECKING, Any

from .. import _core
from .._fingerprint import lazy_imports
from .._fingerprint.memos import Unseen
from .._fingerprint.walks import Scope, Walk, reached_by
from .._torch.names import MEMBER_TABLES
from .._torch.parts import is_module
from . import tallies
from .lazy_loads import LazyLoads
from .slots import CACHED_FUNCTION, holders_among, is_globals, slots_of

if TYPE_CHECKING:
    from .outside.carried import Carried

_MAX_FILLS = 65_536
ABSENT = object()


@dataclasses.dataclass(eq=False)
class Fill:
    """What runs have filled in one holder. It refers to neither, so it keeps no model alive."""

    kind: int  # the address of the holder's class, as another object may take the holder's place
    before: dict[Any, object]  # by the name of each slot: None, or ABSENT
    digest: str | None = None
    #: By slot, the functions that loaded it. Only a transform that reaches them loads the same.
    loaders: "dict[Any, list[weakref.ref[Any]]]" = dataclasses.field(default_factory=dict)
    #: The outside inputs of the runs that filled it. None if they were not observed.
    inputs: "Carried | None" = None
    #: The transform whose run filled it last.
    transform: object = None


#: By the address of the holder, oldest first.
fills: dict[int, Fill] = {}
#: By the address of a module that a run put in eval mode, the transform that did it.
switched: dict[int, object] = {}


def note_switched(modules: list[Any], transform: object) -> None:
    if len(switched) >= _MAX_FILLS:
        switched.clear()
    switched.update(dict.fromkeys(map(id, modules), transform))


def _without(entries: dict[Any, Any], before: dict[Any, object]) -> dict[Any, Any]:
    found = {name: before.get(name, value) for name, value in entries.items()}
    return {name: value for name, value in found.items() if value is not ABSENT}


def emptied(holder: Any, entries: dict[Any, Any], before: dict[Any, object]) -> dict[Any, Any]:
    found = _without(entries, before)
    for table in MEMBER_TABLES if is_module(holder) else ():
        # Assigning a module or a parameter moves its name from the attributes to a table.
        members = found.get(table, {})
        moved = {} if table == "_buffers" else {n: before[n] for n in members if n in before}
        if members:
            found[table] = _without(members, before | dict.fromkeys(moved, ABSENT))
        found |= _without(moved, {})
    return found


def _untallied(holder: object, entries: dict[Any, Any], kept: set[str]) -> dict[Any, Any]:
    first = tallies.first_values.get(id(holder), {})
    return entries | {k: v for k, (name, v) in first.items() if k in entries and name not in kept}


class _Assuming(Walk):
    """Passes over every fill without checking it, and notes which it met."""

    def __init__(self) -> None:
        super().__init__(warns=False)
        self.overrides.update({address: {} for address in (*fills, *tallies.first_values)})
        self.met: dict[int, Any] = {}

    def unfill(self, holder: object, entries: dict[Any, Any]) -> dict[Any, Any]:
        fill = fills.get(id(holder))
        if fill is not None and fill.kind == id(type(holder)):
            self.met[id(holder)] = holder
            entries = emptied(holder, entries, fill.before)
        return super().unfill(holder, _untallied(holder, entries, set()))


def _sources(holder: Any, fill: Fill) -> list[Any]:
    """What the values were made from. If that has changed, a new load would give other values."""
    if type(holder) is CACHED_FUNCTION:
        return [holder.__wrapped__]
    own = [] if issubclass(type(holder), dict | CellType) else [holder]
    return [*own, *(loader() for each in fill.loaders.values() for loader in each)]


def _digest(holder: Any, fill: Fill) -> tuple[str | None, list[Any]]:
    """That of the filled values and their sources, and the holders of the fills within them."""
    walk, slots = _Assuming(), slots_of(holder)
    values: object = [slots.get(name) for name in fill.before]
    if type(holder) is CACHED_FUNCTION or _is_imported(holder):
        values = Unseen(values)
    try:
        digest = _core.fingerprint((values, _sources(holder, fill)), True, walk)
    except _core.FingerprintError:
        return None, []
    return digest, list(walk.met.values())


def _is_imported(holder: Any) -> bool:
    return is_globals(holder) and holder.get("__name__") not in ("__main__", "__mp_main__")


class UnfillingWalk(Walk):
    """Passes over the fills that still hold."""

    #: What tells one transform from another. Eval mode is passed over only for the one that set it.
    transform: object = None

    def __init__(
        self,
        scope: Scope = Scope.ANY,
        name: str | None = None,
        ignore: tuple[str, ...] | None = None,
        warns: bool = True,
    ) -> None:
        Walk.__init__(self, scope, name=name, ignore=ignore, warns=warns)
        if fills or switched or tallies.first_values:
            self.overrides = {key: {} for key in (*fills, *switched, *tallies.first_values)}
        #: The slots of fills that count after all, as this value does not reach their loaders.
        self.refused: set[tuple[Fill, Any]] = set()
        self._met: set[Fill] = set()
        self._kept: set[str] = set()
        self._tallies: set[str] = set()
        #: The fills that this walk passed over.
        self.passed: list[Fill] = []
        self._verdicts: dict[int, tuple[bool, list[Any]]] = {}

    def fingerprint(self, value: object) -> str | None:
        """Walk again if the value turns out to read a tally, or not to reach a fill's loader."""
        if not self.overrides:
            return _core.fingerprint(value, True, self)
        listed = self.reached
        while True:
            self.reached, self._met, self.passed = [], set(), []
            self.omitted = None if self.omitted is None else {}
            digest = _core.fingerprint(value, True, self)
            addresses = set(map(id, self.reached)) if self._met else set()
            foreign = {
                (fill, name)
                for fill in self._met
                for name, loaders in fill.loaders.items()
                if any(id(loader()) not in addresses for loader in loaders)
            } - self.refused
            read = self._tallies and self._tallies - self._kept - tallies.never_read(self.reached)
            if not foreign and not read:
                break
            self.refused |= foreign
            self._kept |= read
        if listed is not None:
            listed += self.reached
        return digest

    def holds(self, holder: object) -> bool:
        """Whether its fill, and every fill within that, is as the runs left it."""
        holders = {id(holder): holder}
        for each in (pending := [holder]):
            if id(each) not in self._verdicts:
                fill = fills.get(id(each))
                is_its = fill is not None and fill.kind == id(type(each))
                digest, inner = _digest(each, fill) if fill and is_its else (None, [])
                self._verdicts[id(each)] = bool(fill and digest and digest == fill.digest), inner
            is_unchanged, inner = self._verdicts[id(each)]
            if not is_unchanged:
                return False
            pending += [holders.setdefault(id(h), h) for h in inner if id(h) not in holders]
        self.passed += [fills[key] for key in holders if fills[key] not in self.passed]
        return True

    def passes_tallies_of(self, holder: object) -> bool:
        """Whether the cache's own key would not see them either."""
        return _is_imported(holder)

    def unfill(self, holder: object, entries: dict[Any, Any]) -> dict[Any, Any]:
        if id(holder) in tallies.first_values and self.passes_tallies_of(holder):
            self._tallies.update(name for name, _ in tallies.first_values[id(holder)].values())
            entries = _untallied(holder, entries, self._kept)
        if (fill := fills.get(id(holder))) is not None:
            before = {k: v for k, v in fill.before.items() if (fill, k) not in self.refused}
            if before and self.holds(holder):
                self._met.add(fill)
                entries = emptied(holder, entries, before)
        is_own = self.transform is not None and switched.get(id(holder)) is self.transform
        if is_own and "training" in entries:
            entries = entries | {"training": True}
        return super().unfill(holder, entries)


class Watch:
    """Made as a run begins. `finish` notes what the run filled."""

    def __init__(self, value: object, transform: object) -> None:
        self.reached, self._transform = reached_by(value), transform
        tallies.note(self.reached)
        holders, walk = holders_among(self.reached), UnfillingWalk()
        # Only whether each slot is empty, so that no value outlives the run's use of it.
        self._holders = [
            (holder, {name: each is None for name, each in slots_of(holder).items()})
            for holder in holders
        ]
        self._training = [each for each in holders if is_module(each) and each.training]
        self._held = {id(each) for each in holders if id(each) in fills and walk.holds(each)}
        self._awaited = [name for name in lazy_imports.awaited if name not in sys.modules]

    def _note(self, holder: Any, before: dict[Any, object]) -> Fill:
        earlier = fills.pop(id(holder), None)
        if earlier is not None and id(holder) in self._held:
            # If the run changed what an earlier one filled, that is state, and counts from now on.
            # Its loaders may reach the new values, which are no change.
            fills[id(holder)] = Fill(earlier.kind, earlier.before | before)
            slots = slots_of(holder)
            is_evicted = not slots.keys() >= earlier.before.keys()
            if is_evicted or _digest(holder, earlier)[0] == earlier.digest:
                fills[id(holder)] = earlier
                kept = {name: value for name, value in earlier.before.items() if name in slots}
                earlier.before = kept | before
                return earlier
        while len(fills) >= _MAX_FILLS:
            del fills[next(iter(fills))]
        fills[id(holder)] = Fill(id(type(holder)), before)
        return fills[id(holder)]

    def finish(self) -> list[Fill]:
        """Returns the fills that this run made or added to."""
        now = [(holder, slots_of(holder)) for holder, _ in self._holders]
        loads, noted = None, []
        for (holder, was_empty), (_, slots) in zip(self._holders, now, strict=True):
            filled = {k: v for k, v in slots.items() if v is not None and was_empty.get(k, True)}
            if not filled:
                continue
            loads = loads or LazyLoads(self.reached, now)
            if found := loads.among(holder, filled):
                before = {name: None if name in was_empty else ABSENT for name in found}
                fill = self._note(holder, before)
                fill.transform = self._transform
                fill.loaders |= {k: list(map(weakref.ref, v)) for k, v in found.items() if v}
                noted.append((holder, fill))
        for holder, fill in noted:
            fill.digest = _digest(holder, fill)[0]
        note_switched([each for each in self._training if not each.training], self._transform)
        for name in self._awaited:
            lazy_imports.note_imported(name)
        return [fill for _, fill in noted]
