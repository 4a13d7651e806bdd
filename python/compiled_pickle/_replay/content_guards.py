"""Guards by content what Dynamo guards by identity, or does not guard at all.

Within a process Dynamo takes a class, and the functions in it, to stay as they are. In another
process they may be anything, so each is compared as it is bound at the time of the call.
"""

import abc
import collections
import enum
import functools
import itertools
import logging
import re
import struct
import sys
import threading
import types
import weakref
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .._torch.names import CALL, MEMBER_TABLES
from . import UnsupportedError, code, runtime
from .runtime import HEAP_TYPE, IMMUTABLE_TYPE, is_constant, name_of
from .steps import GLOBALS, Steps

#: A larger table is compared only where Dynamo has guarded it.
_MAX_MEMBERS = 256
_MAX_DEPTH = 12

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHER_OPERATORS = "lt le eq ne gt ge neg pos abs invert getitem setitem len iter contains"
_PROTOCOLS = """new call getattr getattribute setattr delattr get set delete delitem missing next
    reversed bool int float index hash str repr format enter exit instancecheck subclasscheck
    subclasshook class_getitem post_init match_args slots abstractmethods
    torch_function torch_dispatch"""

OPERATOR_NAMES = frozenset(
    {f"__{prefix}{name}__" for name in _OPERATORS.split() for prefix in ("", "r", "i")}
    | {f"__{name}__" for name in _OTHER_OPERATORS.split()}
)
#: What Python, or Dynamo's shortcut through a module's call, uses without a name in the code.
_IMPLICIT_NAMES = (
    OPERATOR_NAMES | {f"__{name}__" for name in _PROTOCOLS.split()} | {CALL, "forward", "_missing_"}
)
#: Importing Dynamo, or this package, replaces these on nn.Module. They count only if traced.
_REPLACED_NAMES = frozenset({"__init__", "__setstate__", "__reduce_ex__", "__deepcopy__"})
#: The interpreter's own, which differ between equal classes.
_BOOKKEEPING = frozenset({"__dict__", "__weakref__", "__module__", "__slotnames__", "__doc__"})
#: What a digest of code leaves out.
_UNDIGESTED = frozenset({"co_name", "co_qualname", "co_filename", "co_firstlineno"})

_LRU_CACHE = type(functools.cache(len))
#: The attributes that say what each of these wrappers does.
_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    types.DynamicClassAttribute: ("fget",),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    _LRU_CACHE: ("__wrapped__",),
    re.Pattern: ("pattern", "flags"),
    logging.Logger: ("name",),
}
_KNOWN_BY_NAME = (
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.ClassMethodDescriptorType),
    *(types.GenericAlias, types.UnionType),
)
_NAMED_BY_REPR = ("typing", "torch._ops", "numpy")  # modules of type hints, operators and ufuncs
#: `Contents.compare` checks all that an instance of these does.
_COMPARED = (*_PARTS, *_KNOWN_BY_NAME, ModuleType, FunctionType, types.CodeType, type, enum.Enum)
#: Dynamo reads what these hold through sources of their own, and `lookups.py` checks their keys.
_HOLDERS = (
    *(list, tuple, set, frozenset, dict, collections.deque, types.MappingProxyType, type(iter(()))),
    *(types.CellType, weakref.ref, threading.local),
)
_POINTER_SIZE = struct.calcsize("P")


def is_data(value: Any, depth: int = _MAX_DEPTH) -> bool:
    """Whether the value is made of constants and small built-in containers alone."""
    if type(value) not in (list, tuple, set, dict) or depth == 0:
        return is_constant(value)
    members = [*value, *value.values()] if type(value) is dict else value
    return len(value) <= _MAX_MEMBERS and all(is_data(each, depth - 1) for each in members)


def _has_equal_twins(constant: Any) -> bool:
    """Whether the step "equals" could take another constant for this one."""
    if type(constant) is tuple:
        return any(map(_has_equal_twins, constant))
    is_set = type(constant) is frozenset
    return type(constant) is complex or (is_set and any(type(x) is not str for x in constant))


def _wrapped_by(value: Any) -> Iterator[Any]:
    yield value
    for kind, names in _PARTS.items():
        if issubclass(type(value), kind):
            yield from _wrapped_by(getattr(value, names[0]))


class Contents:
    """Adds the steps that compare values with those that were traced.

    Attributes:
        names: The attributes that the traced code may look up on a class.
        traced: The functions that Dynamo went through, by id.
        unguarded: The ids of objects whose state Dynamo read without a way to guard it.
    """

    def __init__(
        self, steps: Steps, names: set[str], traced: dict[int, Any], unguarded: set[int]
    ) -> None:
        self.steps, self.traced, self.unguarded = steps, traced, unguarded
        self.names = frozenset((names | _IMPLICIT_NAMES) - _REPLACED_NAMES - _BOOKKEEPING)
        self.classes: list[int] = []
        self.instances: dict[int, None] = {}
        self._finished = 0  # how many of the classes have had their members compared
        self._name_sets: dict[frozenset[str], frozenset[str]] = {}  # so that each is stored once
        self._done: set[tuple[int, bool]] = set()  # each slot compared, and whether whole
        self._followed: set[int] = set()  # the slots that `_untraced` has been through

    def of_type(self, slot: int) -> None:
        """Compare the value's class. Its members are left to `finish`, so inputs fail sooner."""
        value = self.steps.values[slot]
        if slot not in self.instances:
            self.instances[slot] = None
            self.compare(self.steps.type_of(slot))
            if isinstance(value, type):
                self.compare(slot)

    def compare(self, slot: int, *, whole: bool = False, depth: int = _MAX_DEPTH) -> None:
        """Compare what the value is. With `whole`, also all the state that it holds."""
        steps, value = self.steps, self.steps.values[slot]
        whole = whole or id(value) in self.unguarded
        if (slot, whole) in self._done:
            return
        self._done.add((slot, whole))
        kind = type(value)
        if is_constant(value):
            steps.check("equals", slot, value)
            if _has_equal_twins(value):
                steps.known(slot, "is_spelt", code.spelling(value))
        elif depth == 0:
            raise UnsupportedError(f"it reads a {kind.__name__} that is nested too deeply")
        elif kind is types.CodeType:
            steps.known(slot, "has_digest", code.digest(value))
            for name in sorted(self.names & _UNDIGESTED):
                self.compare(steps.read("attribute", slot, name))
        elif issubclass(kind, type):
            self._class(slot)
        elif kind is FunctionType:
            self._function(slot)
        elif kind in _KNOWN_BY_NAME or issubclass(kind, ModuleType) or _is_named_by_repr(value):
            steps.known(slot, "is_named", name_of(value))
            if _is_bound_native(value):
                self.compare(
                    steps.read("attribute", slot, "__self__"), whole=whole, depth=depth - 1
                )
        else:
            self.of_type(slot)
            self._state(slot, whole, depth - 1)

    def _state(self, slot: int, whole: bool, depth: int) -> None:
        steps, value = self.steps, self.steps.values[slot]
        parts = next((v for k, v in _PARTS.items() if issubclass(type(value), k)), None)
        if isinstance(value, enum.Enum):
            parts, whole = ("_name_", "_value_"), True
            namespace = steps.read("namespace", slot)
            for name in self.names.intersection(steps.values[namespace]):
                self.compare(steps.read("key", namespace, name), whole=True, depth=depth)
        if parts is not None:
            for name in parts:
                is_whole = whole and name != "__self__"
                self.compare(steps.read("attribute", slot, name), whole=is_whole, depth=depth)
        elif whole or is_data(value) or type(value) is tuple:
            self._members(slot, whole, depth)

    def _members(self, slot: int, whole: bool, depth: int) -> None:
        steps, value = self.steps, self.steps.values[slot]
        members = []
        if isinstance(value, list | tuple | collections.deque):
            steps.check("length", slot, len(value))
            members = [steps.read("item", slot, index) for index in range(len(value))]
        elif isinstance(value, set | frozenset) and is_constant(frozenset(value)):
            members = [steps.result(slot, "frozenset")]
        elif isinstance(value, set | frozenset):
            members = [steps.result(slot, "tuple")]
        elif isinstance(value, dict | types.MappingProxyType):
            members = [self.keys(slot), *(self.value_at(slot, at) for at in range(len(value)))]
        elif _has_native_state(value):
            raise UnsupportedError(f"it depends on which {type(value).__name__} an object is")
        if type(value).__dictoffset__:
            members.append(steps.read("namespace", slot))
        for base in type(value).__mro__:
            for name, member in vars(base).items():
                if type(member) is types.MemberDescriptorType and base.__flags__ & HEAP_TYPE:
                    members.append(steps.read("generic_attribute", slot, name))
        for member in members:
            self.compare(member, whole=whole, depth=depth)

    def keys(self, slot: int) -> int:
        """Compare a mapping's keys and their order. Return the slot of a tuple of them."""
        self.steps.check("length", slot, len(self.steps.values[slot]))
        keys = self.steps.result(slot, "keys")
        self.compare(keys)
        return keys

    def presence_of_key(self, slot: int, key: Any) -> None:
        """Check that a container has a constant key, or lacks it, as it does now."""
        value = self.steps.values[slot]
        if isinstance(value, dict):
            self.steps.check("has_key" if dict.__contains__(value, key) else "lacks_key", slot, key)
        else:
            self.of_type(slot)
            self.steps.passes(slot, "contains", key, key in value)

    def value_at(self, slot: int, index: int) -> int:
        """Read a mapping's value by the position of its key."""
        steps, key = self.steps, self.steps.values[self.keys(slot)][index]
        if not is_constant(key):
            return steps.read("item", steps.result(slot, "values"), index)
        return steps.read("key" if isinstance(steps.values[slot], dict) else "item", slot, key)

    def _function(self, slot: int) -> None:
        steps, function = self.steps, self.steps.values[slot]
        self.compare(steps.type_of(slot))
        is_traced, whole = id(function) in self.traced, id(function) in self.unguarded
        self.compare(steps.read("attribute", slot, "__code__"))
        for name in ("__name__", "__defaults__", "__kwdefaults__"):
            self.compare(steps.read("attribute", slot, name), whole=whole and is_traced)
        if is_traced:
            self.scope(steps.read("attribute", slot, "__globals__"), function.__code__)
            for cell in self.cells(slot):
                if whole or callable(steps.values[cell]):
                    self.compare(cell, whole=whole and not callable(steps.values[cell]))

    def _untraced(self, slot: int) -> None:
        """Compare a function that Dynamo calls itself, with the globals and cells that it names."""
        steps, function = self.steps, self.steps.values[slot]
        self.compare(slot)
        if type(function) in _PARTS:
            self._untraced(steps.read("attribute", slot, _PARTS[type(function)][0]))
        elif type(function) is FunctionType and slot not in self._followed:
            self._followed.add(slot)
            scope = steps.read("attribute", slot, "__globals__")
            names = {chain[0] for chain in code.global_reads(function.__code__)}
            named = [
                steps.read("key", scope, n) for n in sorted(names) if n in function.__globals__
            ]
            for each in (*named, *self.cells(slot)):
                self.compare(each, whole=not callable(steps.values[each]))
                self._untraced(each)

    def cells(self, slot: int) -> Iterator[int]:
        """Yield the slot of each value in a function's closure."""
        for index, cell in enumerate(self.steps.values[slot].__closure__ or ()):
            if cell != types.CellType():
                closure = self.steps.read("attribute", slot, "__closure__")
                holder = self.steps.read("item", closure, index)
                yield self.steps.read("attribute", holder, "cell_contents")

    def scope(self, slot: int, traced: types.CodeType) -> None:
        """Check what Dynamo assumes of a function's globals: that they are those of its module, and
        that none has come to hide a built-in name."""
        steps, scope = self.steps, self.steps.values[slot]
        names = {chain[0] for chain in code.global_reads(traced)}
        for name in sorted(names - scope.keys()):
            steps.check("lacks_key", slot, name)
        name = scope.get("__name__")
        if slot != GLOBALS and isinstance(name, str) and not name.startswith("namedtuple_"):
            if getattr(sys.modules.get(name), "__dict__", None) is scope:
                steps.read("namespace", steps.module(runtime.importable(name)))
            elif not names.isdisjoint(scope):
                raise UnsupportedError(f"the globals of {traced.co_name} are not its module's")

    def _class(self, slot: int) -> None:
        kind = self.steps.values[slot]
        self.steps.known(slot, "is_named", name_of(kind))
        is_fixed = kind.__flags__ & IMMUTABLE_TYPE or not kind.__flags__ & HEAP_TYPE
        if not is_fixed and slot not in self.classes:
            self.classes.append(slot)

    def _class_members(self, slot: int) -> None:
        steps, kind = self.steps, self.steps.values[slot]
        self.compare(steps.type_of(slot))
        self._members(steps.read("attribute", slot, "__mro__"), False, _MAX_DEPTH)
        namespace = steps.read("namespace", slot)
        steps.check("key_count", namespace, (self.names, len(self.names & vars(kind).keys())))
        for name, value in vars(kind).items():
            if name in self.names or any(id(each) in self.traced for each in _wrapped_by(value)):
                self.compare(steps.read("key", namespace, name))
        for name in ("__dataclass_fields__", "_fields"):
            if name in vars(kind):
                self.compare(steps.result(steps.read("key", namespace, name), "tuple"))
        if "__init__" not in vars(kind):
            steps.check("lacks_key", namespace, "__init__")
        if issubclass(kind, enum.Enum) and "_missing_" in vars(kind):
            self._untraced(steps.read("key", namespace, "_missing_"))
        if issubclass(kind, enum.Enum) and "_member_map_" in vars(kind):
            self.compare(steps.read("key", namespace, "_member_map_"), whole=True)

    def _no_new_attributes(self, slot: int, read: frozenset[str]) -> None:
        """Check that an object has gained no attribute that the frame reads. A new one could hide a
        member of the class or a child module, or be found where the trace found none."""
        steps, value = self.steps, self.steps.values[slot]
        if isinstance(value, type | ModuleType) or not type(value).__dictoffset__:
            return
        if _has_native_state(value) and not isinstance(value, dict):
            return
        namespace = steps.read("namespace", slot)
        own = steps.values[namespace]
        members = {name for base in type(value).__mro__ for name in vars(base)}
        tables = [steps.read("key", namespace, name) for name in MEMBER_TABLES if name in own]
        members.update(name for table in tables for name in steps.values[table])
        for each in (namespace, *tables):
            absent = (read | self.names & members).difference(steps.values[each])
            steps.check("key_count", each, (self._name_sets.setdefault(absent, absent), 0))

    def finish_classes(self) -> None:
        while self._finished < len(self.classes):
            self._finished += 1
            self._class_members(self.classes[self._finished - 1])

    def finish(self, read: set[str]) -> None:
        """Add the checks that were put off. `read` has the names that the traced code reads."""
        self.finish_classes()
        for slot in list(self.instances):
            self._no_new_attributes(slot, self.names & read)
        values = self.steps.values
        abstract = [s for s in self.classes if type(values[s]) is abc.ABCMeta]
        abstract = [slot for slot in abstract if values[slot].__name__ in self.names]
        if abstract:
            classes = self.steps.gather([*abstract, *self.classes])
            found = runtime.subclasses(len(abstract), values[classes])
            self.steps.passes(classes, "are_subclasses", len(abstract), found)


def _is_named_by_repr(value: Any) -> bool:
    module = type(value).__module__
    return module in _NAMED_BY_REPR and (module != "numpy" or type(value).__name__ != "ndarray")


def _is_bound_native(value: Any) -> bool:
    """Whether the value is a native method of an instance. A module's own function is not,
    whatever its `__self__` is: pybind11 keeps its description of the function there."""
    if type(value) is not types.BuiltinFunctionType:
        return False
    if value.__self__ is None or isinstance(value.__self__, ModuleType | type):
        return False
    return getattr(sys.modules.get(value.__module__), value.__name__, None) is not value


def _has_native_state(value: Any) -> bool:
    """Whether the object has room for more than its attributes, which is how pickle tells too."""
    kind = type(value)
    slotted = (vars(base).values() for base in kind.__mro__ if "__slots__" in vars(base))
    slots = sum(type(each) is types.MemberDescriptorType for each in itertools.chain(*slotted))
    pointers = slots + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    room = kind.__basicsize__ - object.__basicsize__
    return kind.__itemsize__ > 0 or room > pointers * _POINTER_SIZE


def is_compared_by_value(value: Any) -> bool:
    return is_constant(value) or issubclass(type(value), _COMPARED) or _is_named_by_repr(value)


def has_unchecked_state(value: Any) -> bool:
    """Whether native code keeps state in the object that no step can check.

    Dynamo guards only the class of such an object, and yet runs its native operators while it
    traces, and makes constants of their results.
    """
    is_checked = is_compared_by_value(value) or issubclass(type(value), _HOLDERS)
    return not is_checked and _has_native_state(value)


def is_defined_in_python(kind: type) -> bool:
    is_heap = kind.__flags__ & (HEAP_TYPE | IMMUTABLE_TYPE) == HEAP_TYPE
    return is_heap and not isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)
