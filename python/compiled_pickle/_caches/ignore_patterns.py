"""Finds the patterns for `ignore` that leave out what differs between two manifests.

It offers none unless they would hide only plain values, outside any model, and all that differs.
"""

from collections.abc import Iterator

from .. import _core
from .._fingerprint.explain import Difference
from .._fingerprint.manifest import ATOM, DICTS, SEQUENCES, SETS, Manifest

_MAX_PATTERNS = 5
_OBJECT, _NAME = chr(_core.TAG_OBJECT), chr(_core.TAG_NAME)
_PLAIN = ATOM + DICTS + SEQUENCES + SETS + chr(_core.TAG_TEXT) + _OBJECT
_WEIGHTS = "".join(map(chr, (_core.TAG_MODULE, _core.TAG_TENSOR, _core.TAG_ARRAY)))

Steps = list[str]


def is_literal(pattern: str) -> bool:
    return not any(mark in pattern for mark in ("*", "?", "...", "[[]", "[]]"))


def _is_plain(manifest: Manifest, index: int) -> bool:
    """A library's name is code, unless it is the class of a value such as a date or a path."""
    pending, seen = [index], {index}
    while pending:
        node = manifest.nodes[pending.pop()]
        if node.tag not in _PLAIN:
            return False
        for step, target in node.edges:
            is_class = step in (".__class__", "") and manifest.nodes[target].tag == _NAME
            if target not in seen and not is_class:
                seen.add(target)
                pending.append(target)
    return True


def _follow(manifest: Manifest, steps: Steps) -> list[int]:
    """The nodes on the way, for as far as the manifest has it. Hidden steps have no names."""
    ways = [[0]]
    for step in steps:
        edges = ((way, edge) for way in ways for edge in manifest.nodes[way[-1]].edges)
        if not (further := [[*way, target] for way, (text, target) in edges if text == step]):
            break
        ways = further
    return ways[0]


def _other_paths(manifest: Manifest, index: int) -> Iterator[Steps]:
    """A value counts for as long as any holder of it is left."""
    paths: dict[int, Steps] = {0: []}
    for holder in (order := [0]):
        for step, target in manifest.nodes[holder].edges:
            if target == index:
                yield [*paths[holder], step]
            elif target not in paths:
                paths[target] = [*paths[holder], step]
                order.append(target)


def _place(first: Manifest, second: Manifest, difference: Difference) -> Steps | None:
    """A list or a hidden part is left out whole. A new key of a table may be new again."""
    steps = list(difference.steps)
    holder = second.nodes[_follow(second, steps[:-1])[-1]]
    is_argument = list(filter(None, steps[:-1])) == ["[1]"]
    if difference.how.startswith("only in") and steps[-1][0] == "[" and not is_argument:
        if holder.tag not in SEQUENCES:
            return None
        steps.pop()
    while steps and (
        not steps[-1] or second.nodes[_follow(second, steps[:-1])[-1]].tag in SEQUENCES
    ):
        steps.pop()
    for manifest in (first, second):
        way = _follow(manifest, steps)
        is_there = len(way) > len(steps)
        if any(manifest.nodes[each].tag in _WEIGHTS for each in way) or (
            is_there and not _is_plain(manifest, way[-1])
        ):
            return None
    is_specific = len(list(filter(None, steps))) > 1 or (steps and steps[-1][0] not in ".[")
    return steps if is_specific else None


def steps_to_ignore(first: Manifest, second: Manifest, found: list[Difference]) -> list[Steps]:
    places: list[Steps] = []
    for difference in found:
        if (steps := _place(first, second, difference)) is None or len(places) > _MAX_PATTERNS:
            return []
        way = _follow(second, steps)
        is_shared = len(way) > len(steps) and second.nodes[way[-1]].is_mutable
        for each in _other_paths(second, way[-1]) if is_shared else [steps]:
            if not each[-1]:
                return []
            if each not in places:
                places.append(each)
    return places if len(places) <= _MAX_PATTERNS else []
