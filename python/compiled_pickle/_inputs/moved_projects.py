"""Follows a project that was moved or copied since a record was written.

A relative path needs no help. An absolute one may have been spelled out, and so mean the old place,
or built from `__file__` or the working folder, and so mean the new one. We cannot tell which, so
each of the two that exists must be as recorded.
"""

import os
import sys
from typing import NamedTuple

from .. import _outside
from . import inputs
from .digests import digest_in, unknown
from .inputs import Inputs


class _Move(NamedTuple):
    old: bytes  # both end in a slash
    new: bytes
    #: Beneath this folder, a file that is missing from the new place counts as changed.
    own_folder: bytes | None


def anchors(cache: str | None, code_file: str | None) -> dict[str, str]:
    """Return the folders that move with a project."""
    script = getattr(sys.modules.get("__main__"), "__dict__", {}).get("__file__")
    files = {"code": code_file, "script": script}
    found = {
        name: os.path.dirname(os.path.abspath(file))
        for name, file in files.items()
        if isinstance(file, str) and os.path.isfile(file) and "-packages/" not in file
    }
    found["working"] = os.fsdecode(inputs.working_folder())
    return found | ({"cache": os.path.abspath(cache)} if cache else {})


def _moves(then: dict[str, str], now: dict[str, str]) -> set[_Move]:
    found = set()
    for name in then.keys() & now.keys():
        old, new = (os.fsencode(each[name]).rstrip(b"/").split(b"/") for each in (then, now))
        own_folder = b"/".join([*old, b""]) if name in ("code", "script") else None
        if old != new:
            while old and new and old[-1] == new[-1]:
                old.pop()
                new.pop()
            found.add(_Move(b"/".join([*old, b""]), b"/".join([*new, b""]), own_folder))
    return found


def _is_there(key: bytes) -> bool:
    name = inputs.name_in(key)
    return bool(inputs.matches_of(name)) if key[:1] == inputs.MATCHES else os.path.lexists(name)


def _keys_now(key: bytes, value: bytes, moves: set[_Move]) -> list[bytes]:
    kind, name = key[:1], inputs.name_in(key)
    folder, rest = name + b"/", key[1 + len(name) :]
    needed: set[bytes] = set()
    possible = {key}
    for move in moves:
        if folder.startswith(move.old):
            moved = kind + (move.new + folder[len(move.old) :])[:-1] + rest
            is_own = move.own_folder is not None and folder.startswith(move.own_folder)
            (needed if is_own else possible).add(moved)
    if len(needed | possible) == 1 or (kind == inputs.PROBE and value[0] == _outside.PATH_MISSING):
        return sorted(needed | possible)
    return sorted(needed.union(filter(_is_there, possible))) or [key]


def follow(recorded: Inputs, then: dict[str, str], now: dict[str, str]) -> tuple[Inputs, bool]:
    """Return the inputs to check, and whether they may replace the recorded ones, which is so
    unless an old copy of the project is still there."""
    moves = _moves(then, now)
    if not moves:
        return recorded, True
    found: Inputs = {}
    for key, value in recorded.items():
        is_absolute = key[1:2] == b"/" and key[:1] in inputs.PATH_KINDS
        for each in _keys_now(key, value, moves) if is_absolute else [key]:
            if digest_in(found.setdefault(each, value)) != digest_in(value):
                found[each] = unknown()
    left = (folder for name, folder in then.items() if now.get(name) != folder)
    return found, not any(map(os.path.exists, left))
