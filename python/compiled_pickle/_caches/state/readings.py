"""One walk of a transform: its digest, and the objects that the digest covers."""

import dataclasses
import functools
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from ... import _core, _settings
from ..._fingerprint import plans, process_state
from ..._fingerprint.memos import Unseen
from ..._fingerprint.origins import package_of
from ..._fingerprint.patched import users_functions
from ..._fingerprint.paths import root_name
from ..._fingerprint.rules import Method, Rule
from ..._fingerprint.torch_rules.tensors import is_tensor_class
from ..._fingerprint.walks import Scope, Walk
from ..._torch.names import MEMBER_TABLES
from ..._torch.parts import is_module
from . import loads, slots
from .loads import Load
from .settings_read import Narrowed
from .slots import ABSENT, CONTENTS, Slot

#: Gives what counts of a tensor beyond its values.
TensorDetails = Callable[[Any], dict[str, Any]]
#: By the address of each tensor, array or long text: that object, and the digest of its bytes.
Digests = dict[int, tuple[Any, bytes]]

#: Where Accelerate and `TrainingArguments` keep the rank, and the names that expose it.
_RANK_ATTRIBUTES = frozenset({"process_index", "local_process_index", "local_rank"})
_RANK_READERS = _RANK_ATTRIBUTES | {
    *("is_main_process", "is_local_main_process", "is_last_process", "split_between_processes")
}
_ON_META = "it holds tensors on the meta device, whose values are somewhere else"


@dataclasses.dataclass(frozen=True)
class View:
    """What a cache's key reads differently from `fingerprint`."""

    details: TensorDetails | None = None
    ignore: tuple[str, ...] = dataclasses.field(default_factory=lambda: _settings.current.ignore)
    #: The counts of calls that it leaves out, by the address of their holders.
    counts: Mapping[int, frozenset[Slot]] = dataclasses.field(default_factory=dict)
    #: The configs of which only some entries count.
    only: Narrowed = dataclasses.field(default_factory=dict)
    #: The addresses of lists and dicts that count by their addresses alone.
    skipped: frozenset[int] = frozenset()
    #: Whether a place that a run has filled counts as `loads.py` describes.
    follows_loads: bool = True
    #: Whether such a place counts as filled even though the program has emptied it since.
    keeps_emptied: bool = False
    #: The loads whose values are being read further up the stack.
    within: frozenset[Load] = frozenset()
    #: If what tells one rank of a job from another is left out, the names that the code uses.
    across_ranks: frozenset[str] | None = None
    warns: bool = True
    #: Readings that follow each other closely may keep each class's plan.
    plan_for: Callable[[type], plans.Plan] = plans.plan_for


def _replaced(holder: Any, entries: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, Any]:
    """Return `entries` with `new` moved to the end, so that the order hides which were there."""
    found = {name: value for name, value in entries.items() if name not in new}
    for table in MEMBER_TABLES if is_module(holder) else ():
        if table in found:  # assigning a module or a parameter moves its name to one of these
            found[table] = {k: v for k, v in found[table].items() if k not in new}
    return found | new


def _is_emptied(holder: object, load: Load) -> bool:
    return load.actual is None and loads.is_unfilled(load.slot, slots.get(holder, load.slot))


def _reduce_counter(counter: Counter[Any]) -> tuple[Any, ...]:
    """Reduce a Counter to its items. Its own reduction hides them in a copy."""
    return type(counter), (), None, None, iter(counter.items())


def _across_ranks(cls: type, plan: plans.Plan, names: frozenset[str]) -> plans.Plan:
    """Adapt a plan so that ranks agree: drop a device's index, and a rank that no code reads."""
    package = package_of(cls)
    if (package, cls.__name__) == ("torch", "device"):
        return plan._replace(function=lambda device: device.type)
    if package in ("accelerate", "transformers") and names.isdisjoint(_RANK_READERS):
        return plan._replace(ignored=plan.ignored | _RANK_ATTRIBUTES)
    return plan


class KeyWalk(Walk):
    """The walk for a cache's key. `digests` has the tensors that an earlier walk has hashed."""

    def __init__(
        self, view: View, scope: Scope = Scope.ANY, digests: Digests | None = None
    ) -> None:
        Walk.__init__(self, scope, ignore=view.ignore, warns=view.warns)
        self.view, self.digests = view, digests
        self.overrides = {
            key: {} for key in (*view.counts, *view.only, *view.skipped, *loads.known)
        }
        #: For each load that it reached: the digest that it counted, its reading, and its holder.
        self.tokens: dict[Load, str] = {}
        self.values: dict[Load, Reading] = {}
        self.holders: dict[Load, Any] = {}
        self.met_emptied = self.met_unreadable = False

    def _stand_ins(self, holder: object) -> dict[Slot, Any]:
        found: dict[Slot, Any] = dict.fromkeys(
            sorted(self.view.counts.get(id(holder), ()), key=repr)
        )
        for slot, load in loads.of(holder).items() if self.view.follows_loads else ():
            is_emptied = _is_emptied(holder, load)
            self.met_emptied |= is_emptied
            if self.view.keeps_emptied or not is_emptied:
                found[slot], self.holders[load] = load, holder
        return found

    def _narrowed(self, holder: Any, entries: dict[Any, Any]) -> dict[Any, Any]:
        names = self.view.only[id(holder)][1]
        if type(holder) is dict:
            return {name: entries[name] for name in sorted(names, key=repr) if name in entries}
        unread = slots.attributes(holder).keys() - names
        return {name: value for name, value in entries.items() if name not in unread}

    def entries_of(self, holder: Any, entries: Any) -> Any:
        if id(holder) not in self.overrides:
            return entries
        if id(holder) in self.view.skipped:
            return [id(holder)] if isinstance(entries, list) else {id(holder): None}
        stand_ins = self._stand_ins(holder)
        if id(holder) in self.view.only and not stand_ins and isinstance(entries, dict):
            return self._narrowed(holder, super().entries_of(holder, entries))
        items = {slot.name: new for slot, new in stand_ins.items() if slot.kind == "["}
        if isinstance(entries, list):
            if CONTENTS in stand_ins:
                return [stand_ins[CONTENTS]]
            return list(_replaced(holder, dict(entries), items).items()) if items else entries
        if entries is holder:
            return _replaced(holder, entries, items) if items else entries
        named = {slot.name: new for slot, new in stand_ins.items() if slot.kind == "."}
        entries = super().entries_of(holder, entries)
        return _replaced(holder, entries, named) if named else entries

    def read_value(self, holder: object, load: Load) -> "Reading":
        value = slots.get(holder, load.slot)
        view = dataclasses.replace(self.view, counts={}, only={}, within=self.view.within | {load})
        return Reading(Unseen(None if value is ABSENT else value), view, self.digests)

    def token_of(self, load: Load) -> str:
        if load in self.view.within:
            return ""
        if load not in self.tokens:
            holder = self.holders[load]
            reading = self.values[load] = self.read_value(holder, load)
            is_skipped = _is_emptied(holder, load) or reading.digest == load.actual
            self.tokens[load] = load.digest if is_skipped else reading.digest
        return self.tokens[load] + load.origin

    def walk_of_module(self) -> Walk:
        view = dataclasses.replace(self.view, details=None, ignore=(), only={}, warns=False)
        return _ModuleWalk(view, Scope.ANY, self.digests)

    def tolerate(self, value: object, error: Exception) -> None:
        self.met_unreadable = True
        super().tolerate(value, error)

    def reads_whole(self, state: object) -> bool:
        return not process_state.differs_by_process(state)

    def plan_for(self, cls: type) -> plans.Plan:
        plan, details = self.view.plan_for(cls), self.view.details
        if cls is Counter:
            return plan._replace(function=_reduce_counter)
        if self.view.across_ranks is not None:
            plan = _across_ranks(cls, plan, self.view.across_ranks)
        if details is None or not is_tensor_class(cls) or plan.method == Method.STATE:
            return plan
        own = plan.extra or (lambda tensor, walk: {})
        return plan._replace(extra=lambda tensor, walk: own(tensor, walk) | details(tensor))

    def digest(self, value: object) -> str | None:
        """Return the digest, or None if the value is out of scope. Raises FingerprintError."""
        digest = _core.fingerprint(value, True, self)
        absent = self.absent_weights or (self.met_meta and not self.met_offloaded and _ON_META)
        if digest is not None and absent:
            raise _core.FingerprintError(f"cannot fingerprint {root_name(value)}: {absent}")
        return digest


class _ModuleWalk(KeyWalk):
    """Reads a module as a plain walk does, to compare with the digest taken at its import."""

    plan_for, reads_whole = Walk.plan_for, Walk.reads_whole


plans.rules[f"{Load.__module__}.Load"] = Rule(
    Method.IGNORE, extra=lambda load, walk: {"loaded": walk.token_of(load)}
)


class Reading:
    """A value's digest, and the objects that it covers. Raises FingerprintError."""

    def __init__(self, value: object, view: View, digests: Digests | None) -> None:
        self.value, self.view = value, view
        walk = KeyWalk(view, Scope.ANY, digests)
        #: Equal digests give the same order, so a record can name an object by its index.
        self.objects: list[Any] = []
        #: The address of a holder and a name, for each attribute and variable that counts.
        self.counted: set[tuple[int, Any]] = set()
        walk.ordered, walk.counted = self.objects, self.counted
        self.digest = str(walk.digest(value))
        self.walk = walk

    def again(self, digests: Digests | None, **changes: Any) -> "Reading":
        return Reading(self.value, dataclasses.replace(self.view, **changes), digests)

    @functools.cached_property
    def holders(self) -> list[Any]:
        """The mutable objects. A record names each by its index here."""
        return slots.holders_among(self.objects)

    @functools.cached_property
    def functions(self) -> list[FunctionType]:
        return users_functions(self.objects)

    def names(self) -> frozenset[str]:
        return frozenset(name for each in self.functions for name in slots.names_in(each))

    def loaded_values(self) -> list["Reading"]:
        """Return the readings of the values that runs have loaded, and of those within them."""
        return [
            each for value in self.walk.values.values() for each in (value, *value.loaded_values())
        ]

    def all_objects(self) -> list[Any]:
        """Return `objects`, and the objects within the loaded values."""
        return [each for reading in (self, *self.loaded_values()) for each in reading.objects]

    def unloaded(self) -> list[Load]:
        """Return the loads that the digest counts as made, but that a hit has skipped."""
        pairs = (p for each in (self, *self.loaded_values()) for p in each.walk.values.items())
        return [load for load, value in pairs if value.digest == load.actual]


def of_module(name: str, outer: Reading) -> Reading:
    """Read the objects of a module that `outer` covers only by its source."""
    view = dataclasses.replace(outer.view, counts={}, only={}, warns=False)
    return Reading(Unseen(sys.modules[name]), view, outer.walk.digests)
