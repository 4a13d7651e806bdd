"""Decides, for each class that the C walk meets, how its instances are read."""

import builtins
import copyreg
import functools
import types
from collections import OrderedDict
from collections.abc import Callable
from operator import methodcaller
from typing import Any, TypeVar

from .. import _core
from .._torch.names import CLASS_MARKS, FUNCTION_MARKS, UNMISTAKABLE_MARKS
from .._torch.rules import graphs, modules, scripts, tensors
from . import array_rules, standard_rules
from .origins import Origin, module_origin
from .rules import Method, Rule, Rules

T = TypeVar("T")
Plan = tuple[Method, Callable[[Any], Any] | None, frozenset[str], type, bool]

#: Integrations add their libraries' rules.
rules: Rules = {
    **standard_rules.RULES,
    **array_rules.RULES,
    **tensors.RULES,
    **modules.RULES,
    **scripts.RULES,
    **graphs.RULES,
}

#: Asked, in turn, about a class that has no rule.
fallbacks: list[Callable[[type], Rule | None]] = []

_registered: dict[type, Callable[[Any], Any]] = {}

#: The C walk reads these itself.
_BUILT_IN = {
    *(type(None), bool, int, float, complex, str, bytes, bytearray),
    *(tuple, list, dict, OrderedDict, set, frozenset),
    *(types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.CodeType),
}

_IMMUTABLE_BASES = (tuple, frozenset, str, bytes, int, float, complex)

#: Bookkeeping that Python keeps on a class, some of it only after the class has been used.
_CLASS_BOOKKEEPING = """
    __dict__ __weakref__ __module__ __slotnames__ __firstlineno__ __static_attributes__
    __annotate_func__ __annotations_cache__ __abstractmethods__ _abc_impl _value2member_map_
    _hashable_values_
"""

#: Integrations add their libraries' own.
skipped_class_attributes = {*CLASS_MARKS, *_CLASS_BOOKKEEPING.split()}

#: Where the standard library's closures, and their attributes, keep a cache.
_MEMO_VARIABLES = {"dispatch_cache", "cache_token", "_clear_cache", "repr_running"}


def register(type: type[T], fn: Callable[[T], object]) -> None:
    """Make `fn(instance)` the state that counts for instances of `type` and of its subclasses.

    It is for classes that you cannot give a `__fingerprint__` method. The class itself still
    counts, as it would without this.
    """
    if not isinstance(type, builtins.type):
        raise TypeError(f"register() takes a class, not {type!r}")
    if not callable(fn):
        raise TypeError(f"register() takes a function of the instance, not {fn!r}")
    if type in _BUILT_IN or issubclass(type, builtins.type | types.ModuleType):
        raise TypeError(f"how a {type.__name__} is fingerprinted cannot be changed")
    _registered[type] = fn


def _named_state(cls: type) -> Rule | None:
    for base in cls.__mro__:
        if _registered and base in _registered:
            return Rule(Method.STATE, _registered[base])
        if vars(base).get("__fingerprint__") is not None:
            return Rule(Method.STATE, methodcaller("__fingerprint__"))
    return None


def _rules_for(cls: type) -> list[Rule]:
    found: list[Rule] = []
    for base in cls.__mro__:
        module = base.__module__ if isinstance(base.__module__, str) else ""
        entry = rules.get(f"{module}.{base.__qualname__}") or rules.get(
            f"{module.partition('.')[0]}:{base.__name__}"
        )
        if callable(entry):
            # A subclass's rule has settled the method already, and this one could import.
            entry = None if any(rule.method is not None for rule in found) else entry(cls)
        if entry is not None:
            found.append(entry)
    return found


def _reducing(cls: type) -> Rule:
    for fallback in fallbacks:
        if rule := fallback(cls):
            return rule
    return Rule(Method.REDUCE, copyreg.dispatch_table.get(cls))


def _memo_names(cls: type) -> list[str]:
    return [
        name
        for base in cls.__mro__[:-1]
        if base.__module__ not in ("torch.nn.modules.module", "builtins")
        for name, value in vars(base).items()
        if type(value) is functools.cached_property
    ]


def _is_value(cls: Any) -> bool:
    """A class that hashes by value is immutable by convention. The user's must show it."""
    if cls.__hash__ is None or cls.__hash__ is object.__hash__:
        return False
    return (
        issubclass(cls, _IMMUTABLE_BASES)
        or getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
        or module_origin(cls.__module__) >= Origin.LIBRARY
    )


def plan_for(cls: type) -> Plan:
    found = _rules_for(cls)
    rule = (
        _named_state(cls)
        or next((rule for rule in found if rule.method is not None), None)
        or _reducing(cls)
    )
    assert rule.method is not None
    ignored = UNMISTAKABLE_MARKS.union(*(each.ignored for each in found))
    if rule.method in (Method.REDUCE, Method.ATTRIBUTES, Method.MODULE):
        ignored = ignored.union(_memo_names(cls))
    is_value = _is_value(cls) if rule.is_value is None else rule.is_value
    return rule.method, rule.function, ignored, rule.counts_as or cls, is_value


_core.bind(
    plan_for=plan_for,
    skipped_class_attributes=skipped_class_attributes,
    memo_variables=FUNCTION_MARKS | _MEMO_VARIABLES,
)
