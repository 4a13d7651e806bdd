"""Finds the configs of which a transform's code can read only some attributes or keys.

Only those entries are then in a cache's key. In any doubt, a config counts whole.
"""

import dataclasses
import dis
import functools
import gc
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ..._attributes import dict_of
from ..._fingerprint.bytecode import nested_codes
from ..._fingerprint.origins import (
    Origin,
    file_origin,
    is_users_class,
    is_users_function,
    module_origin,
)
from ..._fingerprint.patched import users_functions
from ..._torch.parts import innermost
from . import slots
from .slots import Slot
from .uses import Uses, callee_of, is_namespace_class

#: By the address of each config: that config, and the names of the entries that count.
Narrowed = dict[int, tuple[Any, frozenset[Any]]]

#: With one of these, code can get at a value by a way that `Uses` does not follow.
_REFLECTIVE_NAMES = frozenset(
    {"vars", "__dict__", "__globals__", "__closure__", "import_module", "__import__"}
)
#: Base classes whose methods read none of a subclass's attributes.
_NEUTRAL_BASES = {("builtins", "object"), ("torch.nn.modules.module", "Module"), ("abc", "ABC")}


@functools.lru_cache(maxsize=4096)
def _is_installed(name: str) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return False
    origin = spec.origin if spec else None
    return name in sys.stdlib_module_names or bool(origin and file_origin(origin) > Origin.USER)


@functools.lru_cache(maxsize=4096)
def _may_evade_analysis(code: CodeType) -> bool:
    """Whether the code uses reflection, or imports one of the user's modules as it runs."""
    names = {name for each in nested_codes(code) for name in each.co_names}
    found = (op for each in nested_codes(code) for op in dis.get_instructions(each))
    imported = (op.argval.partition(".")[0] for op in found if op.opname == "IMPORT_NAME")
    is_reflective = not _REFLECTIVE_NAMES.isdisjoint(names) or {"sys", "modules"} <= names
    return is_reflective or not all(map(_is_installed, imported))


def _is_wrapped_by_user(member: Any) -> bool:
    if type(member) is not FunctionType or "__wrapped__" not in vars(member):
        return False
    module = member.__globals__.get("__name__")
    return module_origin(module) <= Origin.USER


def _has_only_users_code(cls: type) -> bool:
    """Whether all the class's methods are the user's, with no wrapper that could pass on `self`."""
    bases = [x for x in cls.__mro__ if (x.__module__, x.__name__) not in _NEUTRAL_BASES]
    members = (member for base in bases for member in vars(base).values())
    is_users = bool(bases) and all(map(is_users_class, bases))
    return is_users and not any(map(_is_wrapped_by_user, members))


def _is_member(method: MethodType) -> bool:
    bases = type(method.__self__).__mro__
    return any(each is method.__func__ for base in bases for each in vars(base).values())


def _is_config(value: object) -> bool:
    kind = type(value)
    if kind is dict:
        return not slots.is_namespace(value)
    return kind is SimpleNamespace or is_namespace_class(kind) or dataclasses.is_dataclass(kind)


def _slot(holder: object, name: Any) -> Slot:
    return Slot("[" if type(holder) is dict else ".", name)


class _Search:
    def __init__(self, objects: list[Any], uses: Uses) -> None:
        self._reached, self._uses = set(map(id, objects)), uses
        #: By id, the objects that only analysed code can reach, as far as is known.
        self.followed: dict[int, Any] = {}
        #: The ids of the cells, partials and namespaces that lead to those objects.
        self.links: set[int] = set()
        self.escaped: list[Any] = list(uses.exposed)
        #: The dicts that are unpacked as keywords.
        self.unpacked: set[int] = set()
        self._is_users: Any = functools.cache(_has_only_users_code)

    def _is_followed(self, value: object) -> bool:
        if self._is_users(type(value)):
            return True
        if not _is_config(value) or callable(value):
            return False
        # A method of a library's base class may read any attribute.
        members = (getattr(type(value), str(x.name), None) for x in self._uses.read_of(value))
        return type(value) is dict or not any(map(callable, members))

    def enter(self, value: Any) -> None:
        pending = [value]
        while pending:
            if id(value := pending.pop()) in self.followed or not self._is_followed(value):
                continue
            self.followed[id(value)] = value
            self.links.add(id(dict_of(value)))
            if any(str(slot.name).startswith("__") for slot in self._uses.read_of(value)):
                self.escaped.append(value)
            for name, each in self._entries(value).items():
                if id(each) in self._reached:
                    pending.append(self._note_escape(value, _slot(value, name), each))

    def _entries(self, holder: Any) -> dict[Any, Any]:
        """Return an object's attributes, or only the named items of a dict, which may be large."""
        if type(holder) is not dict:
            return slots.attributes(holder)
        return {slot.name: slots.get(holder, slot) for slot in self._uses.read_of(holder)}

    def _note_escape(self, holder: Any, slot: Slot, value: Any) -> Any:
        if self._uses.is_in_doubt(holder, slot):
            self.escaped.append(value)
        return value

    def enter_function(self, function: FunctionType) -> None:
        names = slots.names_in(function)
        for namespace in slots.namespaces_of(function):
            self.links.add(id(namespace))
            for name in names & namespace.keys():
                self.enter(self._note_escape(namespace, Slot("[", name), namespace[name]))
        for cell in function.__closure__ or ():
            self.links.add(id(cell))
            self.enter(self._note_escape(cell, slots.CELL, slots.get(cell, slots.CELL)))
        self.links.update(map(id, (function, function.__defaults__, function.__kwdefaults__)))
        self.escaped.append(dict_of(function))
        for value in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self.enter(value)

    def enter_call(self, function: Any, keywords: dict[str, Any]) -> None:
        """Follow the keywords. Any that is not a parameter of the user's function escapes."""
        callee = (callee_of(function) or [None])[0]
        code = callee.__code__ if callee and is_users_function(callee) else None
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
        self.links.add(id(keywords))
        self.unpacked.add(id(keywords))
        for name, value in keywords.items():
            self.enter(value)
            if name not in names:
                self.escaped.append(value)

    def enter_callable(self, value: Any) -> None:
        if type(value) is functools.partial:
            self.links.add(id(value))
            self.enter_call(value, value.keywords)
            self.enter_callable(value.func)
        elif type(value) is MethodType and _is_member(value):
            self.links.add(id(value))
            self.enter(value.__self__)
        else:
            self.enter(innermost(value))

    def _children(self, value: Any) -> Iterable[Any]:
        """Return what unanalysed code can reach from a value. The user's functions lead nowhere."""
        if type(value) is FunctionType:
            return () if is_users_function(value) else _held_by(value)
        if issubclass(type(value), type):
            return vars(value).values() if is_users_class(value) else ()
        if issubclass(type(value), ModuleType):
            return [dict_of(value)] if id(dict_of(value)) in self.links else ()
        found = gc.get_referents(value)
        return [x for x in found if id(x) in self._reached or type(x) in (dict, tuple, CellType)]

    def tainted(self, objects: list[Any]) -> set[int]:
        """Return the addresses of all that code which was not followed may get at."""
        others = (x for x in objects if id(x) not in self.followed and id(x) not in self.links)
        pending = [*self.escaped, *(x for x in others if type(x) is not ModuleType)]
        found: set[int] = set()
        while pending:
            if id(value := pending.pop()) not in found:
                found.add(id(value))
                pending += self._children(value)
        return found


def _held_by(function: FunctionType) -> Iterator[Any]:
    yield from function.__closure__ or ()
    yield from (function.__defaults__, function.__kwdefaults__, dict_of(function))


def find(
    objects: list[Any], uses: Uses, function: Any, keywords: dict[str, Any], own: Iterable[Any]
) -> Narrowed:
    """Return the configs that count only in part. `objects` are all that the transform reaches, and
    `own` are the cache's own containers for it and its `keywords`."""
    functions = users_functions(objects)
    if uses.is_opaque or any(_may_evade_analysis(each.__code__) for each in functions):
        return {}
    search = _Search(objects, uses)
    search.links.update(map(id, own))
    search.enter_callable(function)
    search.enter_call(function, keywords)
    for each in functions:
        search.enter_function(each)
    found: Narrowed = {}
    for address, value in search.followed.items():
        names = frozenset(slot.name for slot in uses.read_of(value))
        # A library may read a dict that the user's object only holds.
        if _is_config(value) and not uses.writes_to(value) and (names or type(value) is not dict):
            found[address] = value, names
    tainted = search.tainted(objects) | search.unpacked if found else set()
    return {address: each for address, each in found.items() if address not in tainted}
