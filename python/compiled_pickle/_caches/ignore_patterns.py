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
    """Whether a node holds only plain data. The class of a date or a path is not taken for code."""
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
    """Return the nodes along `steps`, as far as the manifest has them."""
    ways = [[0]]
    for step in steps:
        edges = ((way, edge) for way in ways for edge in manifest.nodes[way[-1]].edges)
        if not (further := [[*way, target] for way, (text, target) in edges if text == step]):
            break
        ways = further
    return ways[0]


def _other_paths(manifest: Manifest, index: int) -> Iterator[Steps]:
    """Yield a path through each holder of a node, since all must be ignored to leave it out."""
    paths: dict[int, Steps] = {0: []}
    for holder in (order := [0]):
        for step, target in manifest.nodes[holder].edges:
            if target == index:
                yield [*paths[holder], step]
            elif target not in paths:
                paths[target] = [*paths[holder], step]
                order.append(target)


def _path_to_ignore(first: Manifest, second: Manifest, difference: Difference) -> Steps | None:
    """Return the path to ignore for a difference, or None if none is safe. A list is ignored whole.
    A dict's new key gets no pattern, as the next run may have another."""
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
    paths: list[Steps] = []
    for difference in found:
        steps = _path_to_ignore(first, second, difference)
        if steps is None or len(paths) > _MAX_PATTERNS:
            return []
        way = _follow(second, steps)
        is_shared = len(way) > len(steps) and second.nodes[way[-1]].is_mutable
        for each in _other_paths(second, way[-1]) if is_shared else [steps]:
            if not each[-1]:
                return []
            if each not in paths:
                paths.append(each)
    return paths if len(paths) <= _MAX_PATTERNS else []
