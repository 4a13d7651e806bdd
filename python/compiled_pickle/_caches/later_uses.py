"""Finds the variables that the program goes on to use once the cache's call has returned.

A model that a transform loads on first use stays unloaded after a hit. That is harmless, unless the
script then takes it from its variable without a check. A tally stays at zero or empty, which is
harmless unless the script would fail on that. A name is all that is known of a variable. An
attribute's begins with a dot, and a tally's has a slash before all that.
"""

import dis
import itertools
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from .._fingerprint.bytecode import ATTRIBUTE_LOADS, nested_codes
from .._fingerprint.origins import Origin, file_origin, is_users_function
from .._fingerprint.rules import dict_of
from .stores import Instructions
from .writes import loaded_by

_TESTS = ("POP_JUMP", "JUMP_IF", "TO_BOOL", "UNARY_NOT")
_FILLERS = ("PRECALL", "PUSH_NULL", "EXTENDED_ARG", "NOP")
_DIVISIONS = ("/", "//", "/=", "//=")
#: The functions that have no result for an empty list.
_REDUCTIONS = frozenset(
    {"max", "min", "mean", "fmean", "median", "stack", "cat", "concat", "concatenate", "vstack"}
)


def bare(name: str) -> str:
    return name.lstrip("/.")


def _calling_frames() -> list[FrameType]:
    """In a pool's thread, it is the main thread that goes on."""
    tops = {sys._getframe(), sys._current_frames().get(threading.main_thread().ident or 0)}
    frames = {frame for top in filter(None, tops) for frame, _ in traceback.walk_stack(top)}
    return [frame for frame in frames if file_origin(frame.f_code.co_filename) <= Origin.USER]


def _sole_callee(instructions: Instructions, index: int) -> str | None:
    """The name of the function whose only argument ends with the load at this index."""
    call = instructions[index + 1]
    if not call.opname.startswith("CALL") or call.arg != 1:
        return None
    while index > 0 and instructions[index].opname in ATTRIBUTE_LOADS:
        index -= 1
    return next(iter(loaded_by(instructions[index - 1])), None)


def _is_division(each: dis.Instruction) -> bool:
    return each.opname.endswith("_DIVIDE") or (
        each.opname == "BINARY_OP" and each.argrepr in _DIVISIONS
    )


def _tally_uses(instructions: Instructions) -> tuple[set[str], set[str]]:
    """Return the names that must not be zero or empty, and those that are tested for it."""
    used, tested = set[str](), set[str]()
    kept = [each for each in instructions if each.opname not in _FILLERS]
    for index, each in enumerate(kept[:-1]):
        if not (loaded := loaded_by(each)):
            continue
        callee, rest = _sole_callee(kept, index), kept[index + 1 : index + 5]
        is_item = len(rest) > 1 and (rest[1].opname == "BINARY_SUBSCR" or rest[1].argrepr == "[]")
        rest = rest[1:] if callee == "len" else rest[2:] if is_item else rest
        name = ("/." if each.opname in ATTRIBUTE_LOADS else "/") + loaded[-1]
        if callee in _REDUCTIONS or any(map(_is_division, rest[:1])):
            used.add(name)
        elif rest and (rest[0].opname.startswith(_TESTS) or _is_guard(rest)):
            tested.add(name)
    return used, tested


def _is_guard(rest: Instructions) -> bool:
    return len(rest) > 1 and rest[0].argval == 0 and rest[1].opname == "COMPARE_OP"


def _uses(instructions: Instructions) -> tuple[set[str], set[str]]:
    """Return the names that are used, and those that are tested."""
    used, tested = _tally_uses(instructions)
    for each, following in itertools.pairwise(instructions):
        if following.opname in ATTRIBUTE_LOADS and following.argval == "clear":
            continue
        is_none = following.opname == "LOAD_CONST" and following.argval is None
        is_test = is_none or following.opname.startswith(_TESTS)
        dot = "." if each.opname in ATTRIBUTE_LOADS else ""
        (tested if is_test else used).update(dot + name for name in loaded_by(each))
    return used, tested


class LaterUses:
    """
    Args:
        root: The transform's own code, which the cache may skip again.
        functions: The user's functions that the transform reaches, methods among them.
        loaders: By each name that is asked about, those of the functions that assign to it.
    """

    def __init__(
        self, root: CodeType | None, functions: list[FunctionType], loaders: Mapping[str, set[str]]
    ) -> None:
        self._functions, self._loaders = functions, loaders
        self._seen = {(root, name) for name in loaders}

    def _callees(self, instructions: Instructions, namespace: dict[str, Any]) -> Iterator[Any]:
        value = None
        for each in instructions:
            if each.opname in ATTRIBUTE_LOADS:
                value = dict_of(value).get(each.argval) if type(value) is ModuleType else None
                yield from (f for f in self._functions if f.__name__ == each.argval)
            elif each.opname in ("LOAD_NAME", "LOAD_GLOBAL"):
                value = namespace.get(each.argval)
                yield from (f for f in self._functions if f.__name__ == f"__{each.argval}__")
            else:
                value = each.argval
            if type(value) is CodeType or (
                type(value) is FunctionType and is_users_function(value)
            ):
                yield value

    def _unchecked(self, frame: FrameType) -> Iterator[str]:
        rest = [each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti]
        pending = [(rest, frame.f_globals, set(self._loaders))]
        for instructions, namespace, names in pending:
            used, tested = _uses(instructions)
            called = {bare(name) for name in used}
            left = {name for name in names - tested if called.isdisjoint(self._loaders[name])}
            yield from left & used
            for callee in self._callees(instructions, namespace) if left else ():
                code = getattr(callee, "__code__", callee)
                if new := {name for name in left if (code, name) not in self._seen}:
                    self._seen.update((code, name) for name in new)
                    body = [i for inner in nested_codes(code) for i in dis.get_instructions(inner)]
                    pending.append((body, getattr(callee, "__globals__", namespace), new))

    def find(self) -> list[str]:
        """Return the names that are used where no test and no call of a loader guards them."""
        return sorted({name for frame in _calling_frames() for name in self._unchecked(frame)})
