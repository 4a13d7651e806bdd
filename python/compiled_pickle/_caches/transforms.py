"""Describes one cached call, as a `Transform` and a `Cache`, and takes its fingerprints."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import xxhash

from .._fingerprint.paths import Together, root_name
from .._fingerprint.walks import Scope
from .keys import may_use_torch
from .rows.marks import is_rowwise
from .state import loads, settings_read
from .state.effects import Repeat
from .state.readings import Digests, KeyWalk, Reading, TensorDetails, View
from .state.slots import Slot
from .state.uses import Uses, may_count


class Transform(NamedTuple):
    verb: str  # "map", say
    function: Any
    #: All else that is passed to the cache and changes the result, by name.
    arguments: dict[str, Any]
    #: The arguments that the function gets as keywords.
    keywords: dict[str, Any]
    #: The fingerprint of its input.
    input: str
    repeat: Repeat
    details: TensorDetails | None = None
    #: The number of processes that it runs in, or 0 if it runs in this one.
    workers: int = 0

    @property
    def name(self) -> str:
        is_partial = type(self.function) is functools.partial
        return f"{self.verb}({root_name(self.function.func if is_partial else self.function)})"

    @property
    def value(self) -> Together:
        return Together(self.function, self.arguments)

    def uses_of(self, objects: list[Any]) -> Uses:
        return Uses(objects, self.function, self.keywords)

    def read(self, view: View, digests: Digests) -> Reading:
        """Fingerprint it, without the config entries it cannot read. Raises FingerprintError."""
        whole = Reading(self.value, view, digests)
        # The walk reads the value as a plain tuple.
        pairs = (x for x in whole.objects if type(x) is tuple and x and x[-1] is self.arguments)
        own = whole.value, self.arguments, *pairs
        uses = self.uses_of(whole.objects)
        only = settings_read.find(whole.objects, uses, self.function, self.keywords, own)
        return whole.again(digests, only=only) if only else whole

    def uses_torch(self) -> bool:
        """Whether it uses PyTorch, perhaps through a model left unloaded, or is `@rowwise`."""
        if is_rowwise(self.function) or may_use_torch((self.function, self.arguments)):
            return True
        walk = KeyWalk(View(warns=False), Scope.NONE)
        return bool(loads.known) and walk.digest(self.value) is None and bool(walk.tokens)


class Cache(NamedTuple):
    """Where the results are."""

    folder: str | None  # None if they are not stored
    has_result: Callable[[str], bool]
    key_length: int
    #: Files that the cache itself reads during a run.
    own_files: tuple[str, ...] = ()
    #: Misses are explained against earlier calls of the same split.
    split: str = ""
    #: Whether new arguments are the usual reason for a miss, which then gets no message.
    varies_arguments: bool = False
    #: Whether to report a changed input. False if the step before has already said why.
    reports_new_input: bool = True

    def key(self, *parts: object) -> str:
        return xxhash.xxh3_128_hexdigest(ascii(parts).encode())[: self.key_length]


@dataclasses.dataclass
class Readings:
    """A run that changes plain data is stored under `whole`, and any other under `uncounted`."""

    whole: Reading
    #: `whole` without the places that may hold a count of calls.
    uncounted: Reading
    counts: list[tuple[Any, Slot]]

    def __iter__(self) -> Iterator[Reading]:
        return iter([self.uncounted, self.whole] if self.counts else [self.whole])

    @classmethod
    def of(cls, transform: Transform, digests: Digests) -> "Readings":
        """Raises FingerprintError."""
        whole = transform.read(View(transform.details), digests)
        counts = transform.uses_of(whole.objects).counts() if may_count(whole.functions) else []
        uncounted = whole.again(digests, counts=without_counts(counts)) if counts else whole
        return cls(whole, uncounted, counts)


def without_counts(counts: list[tuple[Any, Slot]]) -> dict[int, frozenset[Slot]]:
    """Return what a `View` needs to leave these places out."""
    left_out: dict[int, frozenset[Slot]] = {}
    for holder, slot in counts:
        left_out[id(holder)] = left_out.get(id(holder), frozenset()) | {slot}
    return left_out
