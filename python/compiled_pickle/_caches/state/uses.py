"""Follows the accesses in a transform's code to the objects that they mean.

That gives the two facts that are taken from bytecode: which places the code only writes to, and
which entries of an object it can read.
"""

import functools
import inspect
import sys
from collections import deque
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ..._attributes import dict_of
from ..._fingerprint.origins import is_users_class
from ..._fingerprint.patched import users_functions
from ..._fingerprint.walks import reached_by
from ..._torch.parts import innermost
from . import slots
from .accesses import ANY_ITEM, Access, Use, accesses_in
from .slots import ABSENT, CELL, Slot

#: With these functions and attributes, code can read a variable that it does not name.
_REFLECTING_BUILTINS = frozenset({"globals", "locals", "eval", "exec"})
_REFLECTING_ATTRIBUTES = frozenset({"f_globals", "f_locals", "builtins", "__builtins__"})

_WRITES = (Use.WRITE, Use.COUNT)

Place = tuple[int, Slot]  # the holder by its address


def _unwrapped(value: Any) -> Any:
    for _ in range(100):
        value = innermost(value)
        if type(value) in (MethodType, classmethod, staticmethod):
            value = value.__func__
        elif type(value) is property:
            value = value.fget
        elif type(value) in (functools.partial, functools.cached_property):
            value = value.func
        elif type(value) is FunctionType and "__wrapped__" in vars(value):
            value = vars(value)["__wrapped__"]
        else:
            break
    return value


def is_reflective(function: FunctionType) -> bool:
    named = {each.name for each in accesses_in(function.__code__) if each.scope == "global"}
    return bool(named & _REFLECTING_BUILTINS or slots.names_in(function) & _REFLECTING_ATTRIBUTES)


def _is_torchs_context(function: FunctionType) -> bool:
    """`torch.no_grad` and its kin pass their arguments on, and do nothing else with them."""
    module = str(function.__globals__.get("__name__"))
    return module in ("torch.utils._contextlib", "torch.amp.autocast_mode")


def callee_of(value: Any) -> tuple[FunctionType, int] | None:
    """Return the function that gets a call's arguments, and how many come before them."""
    position = 0
    while type(value := innermost(value)) is not FunctionType or _is_torchs_context(value):
        if type(value) is FunctionType:
            value = vars(value).get("__wrapped__")
        elif type(value) is functools.partial:
            value, position = value.func, position + len(value.args)
        elif type(value) is MethodType:
            value, position = value.__func__, position + 1
        elif type(call := inspect.getattr_static(type(value), "__call__", None)) is FunctionType:
            value, position = call, position + 1
        else:
            return None
    return value, position


def is_namespace_class(cls: type) -> bool:
    return cls is getattr(sys.modules.get("argparse"), "Namespace", None)


def _parameters(objects: list[Any], function: Any, given: dict[str, Any]) -> dict[Any, list[Any]]:
    """By a function and the name of its parameter, the objects that it is known to be given."""
    found: dict[Any, list[Any]] = {}
    if type(_unwrapped(function)) is not FunctionType:
        function = inspect.getattr_static(_unwrapped(function), "__call__", None)
    bound = [(_unwrapped(function), given)]
    bound += [(_unwrapped(p), p.keywords) for p in objects if type(p) is functools.partial]
    for each in users_functions(objects):
        names = each.__code__.co_varnames[: each.__code__.co_argcount][::-1]
        defaults = dict(zip(names, (each.__defaults__ or ())[::-1], strict=False))
        bound.append((each, defaults | (each.__kwdefaults__ or {})))
    for each, arguments in bound:
        for name, value in arguments.items():
            found.setdefault((id(each), name), []).append(value)
    instances: dict[type, list[Any]] = {}
    for each in objects:
        instances.setdefault(type(each), []).append(each)
    for cls, members in ((c, m) for c, m in instances.items() if is_users_class(c)):
        for member in (each for base in cls.__mro__[:-1] for each in vars(base).values()):
            method = _unwrapped(member)
            if type(method) is FunctionType and type(member) is not staticmethod:
                owners = [cls] if type(member) is classmethod else members
                found.setdefault((id(method), *method.__code__.co_varnames[:1]), []).extend(owners)
    return found


def _place_of(value: Any, step: Slot) -> tuple[Any, Slot] | None:
    """Return the place that a step reads, or None if the object's own code computes the result."""
    kind = type(value)
    if step.kind in ("[", "get"):
        is_plain = issubclass(kind, dict) and kind.__getitem__ is dict.__getitem__
        return (value, Slot("[", step.name)) if is_plain else None
    if step.kind != ".":
        return None
    if kind is ModuleType:
        return dict_of(value), Slot("[", step.name)
    cls = value if issubclass(kind, type) else kind
    if kind not in (SimpleNamespace, FunctionType) and not is_users_class(cls):
        is_record = is_namespace_class(kind) or hasattr(kind, "__dataclass_fields__")
        is_plain = "__getattribute__" not in {
            n for base in kind.__mro__[:-1] for n in vars(base)
        } and not hasattr(inspect.getattr_static(kind, step.name, None), "__get__")
        is_missing = step.name not in slots.attributes(value) and hasattr(kind, "__getattr__")
        return (value, step) if is_record and is_plain and not is_missing else None
    if step.name in slots.attributes(value):
        return value, step
    owner = next((base for base in cls.__mro__ if step.name in vars(base)), None)
    is_computed = owner is not None and hasattr(type(vars(owner)[step.name]), "__get__")
    return None if is_computed else (value, step)


def may_count(functions: list[FunctionType]) -> bool:
    accesses = (access for each in functions for access in accesses_in(each.__code__))
    return any(access.use is Use.COUNT and access.scope for access in accesses)


class Uses:
    """How the user's code among `objects` uses each place. `given` are `function`'s keywords."""

    def __init__(self, objects: list[Any], function: Any, given: dict[str, Any]) -> None:
        self._parameters = _parameters(objects, function, given)
        #: For each place that the code writes to: how, and the places on the way to it.
        self._written: dict[Place, list[tuple[Use, list[tuple[Any, Slot]]]]] = {}
        self._read: set[Place] = set()
        self._read_anywhere: set[Slot] = set()  # of objects that are not known
        #: The objects that the code may hand to other code, or read in any way.
        self.exposed: list[Any] = [
            each for p in objects if type(p) is functools.partial for each in p.args
        ]
        self.is_opaque = False
        for each in users_functions(objects):
            # What a dataclass generates runs only if an instance is handed to other code.
            is_generated = each.__code__.co_filename == "<string>" and each.__name__[:2] == "__"
            self.is_opaque |= is_reflective(each)
            for access in () if is_generated else accesses_in(each.__code__):
                self._follow_all(each, access)

    def _roots(self, function: FunctionType, access: Access) -> Iterator[tuple[Any, Slot | None]]:
        if access.scope == "global":
            yield function.__globals__, Slot("[", access.name)
        elif access.scope == "free" and access.name in function.__code__.co_freevars:
            yield slots.cells_of(function)[access.name], CELL
        elif access.scope:
            yield from ((v, None) for v in self._parameters.get((id(function), access.name), ()))

    def _follow_all(self, function: FunctionType, access: Access) -> None:
        starts = list(self._roots(function, access))
        for holder, slot in starts:
            self._follow(access, [(holder, slot)] if slot else [], holder)
        if not starts:
            self._read_unknown(access.steps, access.use)

    def _read_unknown(self, steps: tuple[Slot, ...], use: Use) -> None:
        if use in (Use.READ, Use.CALL):
            self._read_anywhere.update(steps)

    def _follow(self, access: Access, path: list[tuple[Any, Slot]], value: Any) -> None:
        value, use = slots.get(*path[0]) if path else value, access.use
        for index, step in enumerate(access.steps):
            kind = slots.container_type(value)
            is_added_to = kind is dict or (kind in (list, set, deque) and step != ANY_ITEM)
            if step.kind == "()" and kind is None and is_users_class(type(value)):
                step, use = Slot(".", step.name), Use.CALL
                path.append((value, step))
            elif (place := _place_of(value, step)) is not None:
                path.append(place)
                value = slots.get(*place)
            elif index == len(access.steps) - 1 and is_added_to and use in _WRITES:
                if kind is dict:
                    path.append((value, ANY_ITEM))
            else:
                self._read_unknown(access.steps[index:], use)
                use = Use.READ
                break
        if use in _WRITES and path:
            self._written.setdefault((id(path[-1][0]), path[-1][1]), []).append((use, path))
            path = path[:-1]
        self._read.update((id(holder), slot) for holder, slot in path)
        if use is Use.READ:
            self.exposed.append(value)

    @functools.cached_property
    def _exposed_addresses(self) -> set[int]:
        return set(map(id, self.exposed))

    @functools.cached_property
    def _within_exposed(self) -> set[int]:
        containers = [each for each in self.exposed if type(each) in (dict, list, tuple)]
        return set(map(id, reached_by(containers)))

    def _is_exposed(self, holder: Any, slot: Slot) -> bool:
        """Whether code may get to the place in a way that was not followed."""
        if id(holder) in self._exposed_addresses:
            return True
        if slots.is_namespace(holder):
            modules = (each for each in self.exposed if type(each) is ModuleType)
            return any(dict_of(each) is holder for each in modules)
        if slot.kind == ".":
            is_called = callable(slots.get(holder, slot))
            return slot in self._read_anywhere or (
                is_called and Slot("()", slot.name) in self._read_anywhere
            )
        return id(holder) in self._within_exposed

    def is_only_written(self, holder: Any, slot: Slot) -> bool:
        """Whether the code writes to this place, or adds to its value, and cannot read it."""
        writes = [
            *self._written.get((id(holder), slot), ()),
            *(self._written.get((id(holder), ANY_ITEM), ()) if slot.kind == "[" else ()),
        ]
        if not writes or self.is_opaque or (id(holder), slot) in self._read:
            return False
        return not any(self._is_exposed(*place) for _, path in writes for place in path)

    @functools.cached_property
    def _read_by_holder(self) -> dict[int, list[Slot]]:
        found: dict[int, list[Slot]] = {}
        for address, slot in self._read:
            found.setdefault(address, []).append(slot)
        return found

    def read_of(self, holder: Any) -> list[Slot]:
        """Return the holder's slots that the code reads, including the methods that it calls."""
        return self._read_by_holder.get(id(holder), [])

    def writes_to(self, holder: Any) -> bool:
        return any(address == id(holder) for address, _ in self._written)

    def is_in_doubt(self, holder: Any, slot: Slot) -> bool:
        """Whether the code may replace what is there, or may get it in a way that is not known."""
        if (id(holder), slot) in self._written and slots.is_namespace(holder):
            return True
        is_named = slot in self._read_anywhere or Slot(".", slot.name) in self._read_anywhere
        is_assigned = (id(holder), slot) in self._written and slot == CELL
        return is_assigned or (is_named and slot != CELL)

    def only_written(self) -> Iterator[tuple[Any, Slot]]:
        places = (writes[0][1][-1] for writes in self._written.values())
        return (each for each in places if each[1] != ANY_ITEM and self.is_only_written(*each))

    def counts(self) -> list[tuple[Any, Slot]]:
        """Return the places that may hold a count of calls. Only the run can tell if they do."""
        found = []
        for writes in self._written.values():
            holder, slot = writes[0][1][-1]
            if slot == ANY_ITEM or not any(use is Use.COUNT for use, _ in writes):
                continue
            value = slots.get(holder, slot)
            is_countable = value is ABSENT or type(value) in (int, list)
            if is_countable and self.is_only_written(holder, slot):
                found.append((holder, slot))
        return found
