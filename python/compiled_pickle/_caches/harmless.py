"""Finds the variables whose changes nothing needs, so that a hit may skip the run that makes them.

They are a count of calls that the code never reads, a memo, a model that is loaded by a name from
the arguments, what a forward hook or `forward` leaves for the present row, a module's `*_cached`
tables, and what a backend notes as it compiles. In doubt a variable is not harmless.
"""

import functools
import re
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from .. import _core
from .._fingerprint.bytecode import nested_codes
from .._fingerprint.origins import is_users_class, is_users_function
from .._torch.parts import forward_hooks_of, is_module
from .later_uses import LaterUses, bare
from .lazy_loads import changes_with_use
from .slots import cells_of, holders_among, is_globals, slots_of
from .stores import calls_in
from .writes import Kind, Read, Write, uses_in

_CONSTRUCTORS = ("__init__", "__post_init__")
#: The name of a flag that goes with a lazy load. What else the load changes is judged by itself.
_READY = re.compile(r"loaded|initiali[sz]ed|ready|built")
#: What a count or a log is kept in. The `update` of anything else, such as a metric, is no tally.
_TALLY_TYPES = (type(None), bool, int, float, list, set, dict, Counter, defaultdict, deque)


def _code_of(value: Any) -> CodeType | None:
    while isinstance(value, functools.partial | MethodType):
        value = value.func if isinstance(value, functools.partial) else value.__func__
    function = value if type(value) is FunctionType else vars(type(value)).get("__call__")
    return function.__code__ if type(function) is FunctionType else None


def _belongs_to_user(holder: Any) -> bool:
    """A library's code may read any attribute of the library's own objects."""
    kind = holder if issubclass(type(holder), type) else type(holder)
    return kind in (dict, CellType, FunctionType, SimpleNamespace) or is_users_class(kind)


class Harmless:
    """
    Args:
        reached: All that the transform and its arguments lead to.
        function: The transform.
        steady: The names of its parameters that are the same for every row.
    """

    def __init__(self, reached: list[Any], function: Any, steady: Collection[str]) -> None:
        functions = [f for f in reached if type(f) is FunctionType and is_users_function(f)]
        self._functions = functions
        self._codes = {function.__code__ for function in functions}
        self._root, self._steady = _code_of(function), frozenset(steady)
        self._hooks = {
            _code_of(hook) for each in filter(is_module, reached) for hook in forward_hooks_of(each)
        }
        records = (found[0] for found in map(_core.recognise, reached) if found)
        backends = [b for record in records if callable(b := record.arguments.get("backend"))]
        self._backends = {id(each) for each in backends if type(each) is not FunctionType}
        self._backend_codes = {
            inner for code in filter(None, map(_code_of, backends)) for inner in nested_codes(code)
        }
        self._writes: dict[str, list[Write]] = defaultdict(list)
        self._reads: dict[str, list[Read]] = defaultdict(list)
        for use in (use for code in self._codes for use in uses_in(code)):
            if use.code.co_name not in _CONSTRUCTORS:
                uses: list[Any] = (self._writes if type(use) is Write else self._reads)[use.name]
                uses.append(use)
        self._loads = {name for name in self._writes if self._is_load(name)}
        self._names = self._loads | {name for name in self._writes if self._is_harmless(name)}
        self._tallies = {
            name
            for name in self._names
            if {each.kind for each in self._writes[name]} <= {Kind.COUNT, Kind.LOG, Kind.RESET}
        }
        self._cells = {id(cell): name for each in functions for name, cell in cells_of(each)}
        self.holders = holders_among(reached)
        self._changing = {id(each) for each in reached if changes_with_use(each)}

    def _is_load(self, name: str) -> bool:
        def is_steady(write: Write) -> bool:
            if write.kind is not Kind.ASSIGN or not write.parameters:
                return False
            if write.code is self._root:
                return write.parameters <= self._steady
            calls = (call for code in self._codes for call in calls_in(code))
            given = [parameters for callee, parameters in calls if callee == write.code.co_name]
            return any(given) and all(each <= self._steady for each in given)

        return all(map(is_steady, self._writes[name]))

    def _is_harmless(self, name: str) -> bool:
        writes = [each for each in self._writes[name] if each.kind is not Kind.RESET]
        kinds, codes = {each.kind for each in writes}, {each.code for each in writes}
        reads, is_reset = self._reads[name], len(writes) < len(self._writes[name])
        if codes and codes <= self._backend_codes:
            return True
        if codes and codes <= self._hooks and (is_reset or kinds <= {Kind.ASSIGN, Kind.MEMO}):
            return True
        if kinds == {Kind.FLAG} and _READY.search(name):
            return True
        if kinds == {Kind.MEMO}:
            return all(r.code in codes for r in reads) and not all(r.is_test for r in reads)
        return not reads and all(
            each.kind is Kind.COUNT
            or (each.kind is Kind.LOG and each.code is self._root)
            or (each.kind is Kind.ASSIGN and each.code.co_name == "forward")
            for each in writes
        )

    def among(self, holder: Any, slots: Iterable[Any]) -> set[Any]:
        """Return those of a holder's slots that are harmless."""
        if id(holder) in self._backends:
            return set(slots)
        is_model, is_users = is_module(holder), _belongs_to_user(holder)
        return {
            slot
            for slot in slots
            if type(slot) is str
            and ((is_users and self._is_left_out(holder, slot)) or (is_model and "cached" in slot))
        }

    def _is_left_out(self, holder: Any, slot: str) -> bool:
        name = self._cells.get(id(holder), slot)
        if name in self._tallies:
            return type(slots_of(holder).get(slot)) in _TALLY_TYPES
        return name in self._names

    def assigned(self) -> Iterator[tuple[str, Any]]:
        """Yield each variable that the code writes to, with its value. It is named as in
        `later_uses.py`."""
        names = self._writes.keys()
        for holder in filter(_belongs_to_user, self.holders if names else ()):
            # Another module reads a global as an attribute.
            is_variable = type(holder) in (dict, CellType)
            dots = ("", ".") if is_globals(holder) else ("",) if is_variable else (".",)
            for slot, value in slots_of(holder).items():
                if (name := self._cells.get(id(holder), slot)) in names:
                    slash = "/" if name in self._tallies else ""
                    yield from ((slash + dot + name, value) for dot in dots)

    def needed_later(self, names: Collection[str]) -> list[str]:
        """Return those that the program goes on to use, and does not load by itself."""
        if not names:
            return []
        # No function loads a tally, though a helper may be the one that keeps it.
        writes = {n: () if n.startswith("/") else self._writes.get(bare(n), ()) for n in names}
        loaders = {
            name: {each.code.co_name for each in found if each.code is not self._root}
            for name, found in writes.items()
        }
        return LaterUses(self._root, self._functions, loaders).find()

    def loaded_values(self) -> list[Any]:
        """What the variables hold now that are taken for lazy loads."""
        return [
            value
            for holder in (self.holders if self._loads else ())
            for slot, value in slots_of(holder).items()
            if (self._cells.get(id(holder)) or slot) in self._loads
        ]

    def are_steady(self, reached: list[Any]) -> bool:
        """Whether no generator, iterator or training model has joined those known at first."""
        return all(id(each) in self._changing for each in reached if changes_with_use(each))

    def assigns(self, name: object) -> bool:
        return name in self._writes

    def expects_changes(self) -> bool:
        """Whether the code looks as if it changed more than what is harmless."""
        names = self._writes.keys() - self._names
        return bool(self._changing) or any(
            self._cells.get(id(holder)) in names or not names.isdisjoint(slots_of(holder))
            for holder in (self.holders if names else ())
        )
