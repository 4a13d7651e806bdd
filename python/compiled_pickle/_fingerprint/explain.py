"""explain(): walks two manifests side by side."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .manifest import (
    ATOM,
    CODE,
    COMPILED,
    DICTS,
    SEQUENCES,
    SETS,
    SUFFIX,
    SURROUNDED,
    Manifest,
    Node,
)
from .paths import join

#: The last step, and the trail before it. None is the root.
Trail = tuple[str, "Trail"] | None

NO_PATH = "differs in a part that has no path"
_REORDERED = "same items, different order"
_MAX_COMPARISONS = 20_000_000


class Difference(NamedTuple):
    steps: list[str]  # from the root, with "" for each that has no name
    how: str


def _by_step(edges: list[tuple[str, int]]) -> dict[tuple[str, int], int]:
    """Key each target by its step and that step's occurrence, since steps may be equal or empty."""
    occurrences: Counter[str] = Counter()
    keyed = {}
    for text, target in edges:
        keyed[text, occurrences[text]] = target
        occurrences[text] += 1
    return keyed


def _wrapped(tag: str, index: int) -> Node:
    """Return an empty wrapper around a node, to compare with the other side's real wrapper."""
    return Node(tag, False, "", "", "", [("", index)])


def _difference(trail: Trail, how: str) -> Difference:
    steps = []
    while trail is not None:
        step, trail = trail
        steps.append(step)
    return Difference(steps[::-1], how)


class _Comparison:
    def __init__(self, first: Manifest, second: Manifest) -> None:
        self.first, self.second = first.nodes, second.nodes
        self.pending: list[tuple[int, int, Trail]] = [(0, 0, None)]
        self.compared: set[tuple[int, int]] = set()
        self.partners: tuple[dict[int, int], dict[int, int]] = ({}, {})

    def run(self) -> Iterator[Difference]:
        while self.pending and len(self.compared) < _MAX_COMPARISONS:
            left, right, trail = self.pending.pop()
            # An atom may be one object in many places, each of which needs its line.
            if (left, right) not in self.compared or self.first[left].tag == ATOM:
                self.compared.add((left, right))
                yield from self.compare(left, right, trail)

    def is_shared_differently(self, left: int, right: int) -> bool:
        """Whether either mutable node has already been paired with a different one."""
        if not (self.first[left].is_mutable and self.second[right].is_mutable):
            return False
        partner_of_left = self.partners[0].setdefault(left, right)
        partner_of_right = self.partners[1].setdefault(right, left)
        return (partner_of_left, partner_of_right) != (right, left)

    def compare(self, left: int, right: int, trail: Trail) -> Iterator[Difference]:
        a, b = self.first[left], self.second[right]
        wrappers = [tag for tag in (SURROUNDED, COMPILED) if (a.tag == tag) != (b.tag == tag)]
        if wrappers:
            a = a if a.tag == wrappers[0] else _wrapped(wrappers[0], left)
            b = b if b.tag == wrappers[0] else _wrapped(wrappers[0], right)
        elif self.is_shared_differently(left, right):
            yield _difference(trail, "tied to another part in only one")
            return
        if a.tag != b.tag:
            yield _difference(trail, "types differ")
        elif a.tag == CODE or a.tag in SETS:
            if a.own != b.own:
                yield _difference(trail, "code differs" if a.tag == CODE else "items differ")
        elif a.tag in SEQUENCES and self.is_permutation(a, b):
            yield _difference(trail, _REORDERED)
        else:
            yield from self.compare_parts(a, b, trail)

    def is_permutation(self, a: Node, b: Node) -> bool:
        left = [self.first[target].deep for _, target in a.edges]
        right = [self.second[target].deep for _, target in b.edges]
        moved = left != right or (a.unordered != "" and a.own != b.own)
        return moved and a.unordered == b.unordered and sorted(left) == sorted(right)

    def compare_parts(self, a: Node, b: Node, trail: Trail) -> Iterator[Difference]:
        left, right = _by_step(a.edges), _by_step(b.edges)
        shared = [step for step in left if step in right]
        for side, other, which in ((left, right, "first"), (right, left, "second")):
            for text, _ in (step for step in side if step not in other and step[0]):
                yield _difference((text, trail), f"only in the {which}")
        if a.own != b.own and len(left) == len(right) == len(shared):
            reordered = list(left) != list(right) or (a.tag in DICTS and a.unordered != "")
            # Another shape or dtype gives other bytes, whatever the values.
            explained = any(
                self.first[left[step]].deep != self.second[right[step]].deep
                for step in shared
                if step[0] in (".shape", ".dtype")
            )
            if reordered and a.unordered == b.unordered:
                yield _difference(trail, _REORDERED)
            elif not explained:
                yield _difference(trail, "values differ")
        self.pending += [(left[step], right[step], (step[0], trail)) for step in reversed(shared)]


def located_differences(first: Manifest, second: Manifest) -> list[Difference]:
    return list(_Comparison(first, second).run())


def _manifest(value: object) -> Manifest:
    if isinstance(value, str | os.PathLike) and os.fsdecode(value).endswith(SUFFIX):
        return Manifest.load(value)
    return Manifest.of(value)


def explain(a: object, b: object) -> list[str]:
    """List where two values differ, as lines of `path: how`. Empty if their fingerprints are equal.

    Either may be the name of a `.manifest` file saved by `fingerprint(value, manifest=...)`.
    """
    first, second = _manifest(a), _manifest(b)
    if first.fingerprint == second.fingerprint:
        return []
    found = located_differences(first, second)
    lines = list(dict.fromkeys(f"{join(second.name, steps)}: {how}" for steps, how in found))
    return lines or [f"{second.name}: {NO_PATH}"]
