"""A value's parts as paths and digests, and their file. See docs/contributing/formats.md."""

import gc
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from .. import _core
from .._files import replacing
from .paths import root_name, step_text
from .walks import Walk, key_text

SUFFIX = ".manifest"
_FORMAT = "compiled_pickle manifest"
_VERSION = 1
_MAX_FILE_BYTES = 1 << 30

#: A container with more atoms than this is data, and they get no paths of their own.
_MAX_LISTED_ATOMS = 100

# The tags of nodes, each a character.
ATOM, CODE = chr(_core.TAG_ATOM), chr(_core.TAG_CODE)
COMPILED, SURROUNDED = chr(_core.TAG_COMPILED), chr(_core.TAG_SURROUNDED)
SETS = chr(_core.TAG_SET) + chr(_core.TAG_FROZENSET)
DICTS = chr(_core.TAG_DICT) + chr(_core.TAG_ORDERED_DICT)
SEQUENCES = chr(_core.TAG_LIST) + chr(_core.TAG_TUPLE)


class Node(NamedTuple):
    tag: str
    is_mutable: bool
    own: str  # digest of what has no path of its own
    unordered: str  # the same, whatever the order of the items
    deep: str  # digest of everything under it
    edges: list[tuple[str, int]]  # a step's text, and the index of the node that it leads to


def _digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())


def _node(raw: list[Any], index: int) -> Node:
    tag, is_mutable, own, deep, steps = raw[index]
    if tag in SETS or tag == CODE:
        return Node(tag, is_mutable, f"{deep:016x}", "", f"{deep:016x}", [])
    edges = [
        (step_text(step, key_text(name) if step == _core.STEP_KEY else name), target)
        for step, name, target in steps
    ]
    own_text, unordered = f"{own:016x}", ""
    atoms = [(text, raw[target][2]) for text, target in edges if raw[target][0] == ATOM]
    if len(atoms) > _MAX_LISTED_ATOMS and tag in DICTS + SEQUENCES:
        edges = [(text, target) for text, target in edges if raw[target][0] != ATOM]
        own_text = _digest(own, atoms)
        unordered = _digest(sorted(atoms if tag in DICTS else (value for _, value in atoms)))
    return Node(tag, is_mutable, own_text, unordered, f"{deep:016x}", edges)


def _nodes(root: int, raw: list[Any]) -> list[Node]:
    """Return the nodes that have paths, nearest first, and numbered in that order."""
    order, positions, nodes = [root], {root: 0}, []
    for index in order:
        node = _node(raw, index)
        for _, target in node.edges:
            if positions.setdefault(target, len(order)) == len(order):
                order.append(target)
        nodes.append(node._replace(edges=[(t, positions[target]) for t, target in node.edges]))
    return nodes


class Manifest(NamedTuple):
    name: str
    fingerprint: str
    nodes: list[Node]  # the root comes first

    @classmethod
    def of(
        cls,
        value: object,
        *,
        compile_args: bool = True,
        new_walk: Callable[[], Walk] = Walk,
        digest: str | None = None,
    ) -> "Manifest":
        """Describe a value. Passing its `digest` saves one reading of it."""
        digest = digest or _core.fingerprint(value, compile_args, new_walk())
        assert digest is not None
        # A vocabulary is many small tuples. They would set off a full garbage collection, which
        # takes longer than all the rest once a large library is imported.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            nodes = _nodes(*_core.describe(value, compile_args, new_walk()))
        finally:
            if was_collecting:
                gc.enable()
        return cls(root_name(value), digest, nodes)

    def save(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path).endswith(SUFFIX):
            raise ValueError(f"a manifest's file name must end in {SUFFIX}, unlike {path!s}")
        document = {"format": _FORMAT, "version": _VERSION, **self._asdict()}
        with replacing(Path(path)) as file:
            file.write(json.dumps(document, separators=(",", ":")).encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Manifest":
        try:
            if os.path.getsize(path) > _MAX_FILE_BYTES:
                raise ValueError("it is over 1 GiB")
            return cls._parse(json.loads(Path(path).read_bytes()))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"cannot read the manifest {path!s}: {error}") from error

    @classmethod
    def _parse(cls, document: Any) -> "Manifest":
        match document:
            case {"format": str(kind), "version": int(version)} if kind == _FORMAT:
                if version > _VERSION:
                    raise ValueError(
                        f"its format version, {version}, needs a newer compiled_pickle"
                    )
            case _:
                raise ValueError("it is not a manifest")
        match document:
            case {"name": str(name), "fingerprint": str(digest), "nodes": [_, *_] as nodes}:
                return cls(name, digest, [_parse_node(node, len(nodes)) for node in nodes])
        raise ValueError("it lacks a name, a fingerprint or nodes")


def _is_edge(edge: Any, count: int) -> bool:
    match edge:
        case [str(), int(target)]:
            return 0 <= target < count
    return False


def _parse_node(fields: Any, count: int) -> Node:
    match fields:
        case [str(tag), bool(), str(), str(), str(), list(edges)] if len(tag) == 1 and all(
            _is_edge(edge, count) for edge in edges
        ):
            return Node(*fields)._replace(edges=[(text, target) for text, target in edges])
    raise ValueError("one of its nodes is malformed")
