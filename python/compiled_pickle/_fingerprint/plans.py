"""Decides, for each class that the C walk meets, how its instances are read."""

import builtins
import copyreg
import functools
import inspect
import sys
import types
from collections import OrderedDict
from collections.abc import Callable
from operator import methodcaller
from typing import Any, NamedTuple, TypeVar

from .._attributes import dict_of, restore
from .._torch.names import CLASS_MARKS, FUNCTION_MARKS, UNMISTAKABLE_MARKS
from . import added_attributes, array_rules, hidden_weights, memos, process_state, standard_rules
from .origins import Origin, is_standard, is_users_class, module_origin, package_of
from .rules import Extra, Method, Rule, Rules, state
from .torch_rules import distributed, graphs, modules, operators, scripts, tensors
from .torch_rules.settings import MODULE_HOME

T = TypeVar("T")


class Plan(NamedTuple):
    """A class's rules, added up. `objects.c` reads the fields by position."""

    method: Method
    function: Callable[[Any], Any] | None
    ignored: frozenset[str]
    counts_as: type
    is_value: bool
    extra: Extra | None
    is_process: Callable[[Any], bool] | None
    is_extra_unseen: bool
    is_named_by_user: bool
    outline: Callable[[Any], Any] | None


#: Every class's rule. `libraries/` adds more.
rules: Rules = {
    **standard_rules.RULES,
    **memos.RULES,
    **process_state.RULES,
    **array_rules.RULES,
    **tensors.RULES,
    **modules.RULES,
    **operators.RULES,
    **scripts.RULES,
    **graphs.RULES,
    **distributed.RULES,
}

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

skipped_class_attributes = {*CLASS_MARKS, *_CLASS_BOOKKEEPING.split()}  # `libraries/` adds more

#: Where a library's closures, and their attributes, keep a cache. `libraries/` adds more.
memo_variables = {*FUNCTION_MARKS, "dispatch_cache", "cache_token", "_clear_cache", "repr_running"}

#: The cached properties of these packages' own classes are worked out from their other attributes,
#: so they are memos and do not count. The same goes for the standard library's.
_MEMO_PACKAGES = frozenset(
    [
        "torch",
        "numpy",
        "pandas",
        "pyarrow",
        "datasets",
        "transformers",
        "sentence_transformers",
        "pydantic",
        "spacy",
    ]
)

#: Attributes that count in no instance. `libraries/` adds more.
ignored_everywhere = set(UNMISTAKABLE_MARKS)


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


def _users_rule(cls: type) -> Rule | None:
    """Return the rule from `register` or a `__fingerprint__` method, if there is one."""
    for base in cls.__mro__:
        if _registered and base in _registered:
            return Rule(Method.STATE, _registered[base])
        if vars(base).get("__fingerprint__") is not None:
            return Rule(Method.STATE, methodcaller("__fingerprint__"))
    return None


def _rules_for(cls: type) -> list[tuple[type, Rule]]:
    found: list[tuple[type, Rule]] = []
    for base in cls.__mro__:
        full_name = f"{base.__module__}.{base.__qualname__}"
        entry = rules.get(full_name) or rules.get(f"{package_of(base)}:{base.__name__}")
        if callable(entry):
            # A subclass's rule has settled the method already, and this one could import.
            entry = None if any(rule.method is not None for _, rule in found) else entry(cls)
        if entry is not None:
            found.append((base, entry))
    return found


def _reduce_and_restore(instance: object) -> Any:
    """Reduce an object, and undo any edit that its `__getstate__` made to its `__dict__`."""
    own = dict_of(instance)
    before = dict(own)
    try:
        reduced = instance.__reduce_ex__(4)
        if isinstance(reduced, tuple):
            return tuple(dict(own) if part is own else part for part in reduced)
        return reduced
    finally:
        restore(own, before)


def _dill_dispatch_rule(cls: type) -> Rule | None:
    """Return a rule for a class that the user has taught dill, or Datasets, to pickle."""
    for name in ("datasets.utils._dill", "dill"):
        module: Any = sys.modules.get(name)
        save = dict.get(module.Pickler.dispatch, cls) if module else None
        if save and package_of(save) not in ("datasets", "dill", "pickle"):
            return state(module.dumps)
    return None


def _pickling_rule(cls: type) -> Rule:
    if rule := _dill_dispatch_rule(cls):
        return rule
    has_own_state = type(getattr(cls, "__getstate__", None)) is types.FunctionType
    reduce = _reduce_and_restore if has_own_state and is_users_class(cls) else None
    return Rule(Method.REDUCE, copyreg.dispatch_table.get(cls, reduce))


def _pickles_itself(cls: type) -> bool:
    methods = (getattr(cls, name, None) for name in ("__reduce_ex__", "__reduce__", "__getstate__"))
    return cls in copyreg.dispatch_table or any(
        type(each) is types.FunctionType and not str(each.__module__).startswith("torch.")
        for each in methods
    )


def _combined_extra(
    cls: type, chosen: Rule, found: list[tuple[type, Rule]], ignored: frozenset[str]
) -> Extra | None:
    extras = [rule.extra for _, rule in found if rule.extra]
    if chosen.method == Method.REDUCE and _pickles_itself(cls):
        extras.append(hidden_weights.finder(chosen.function or methodcaller("__reduce_ex__", 4)))
    elif chosen.method == Method.MODULE and chosen.function and _pickles_itself(cls):
        extras.append(hidden_weights.finder(chosen.function))
    for base, rule in found:
        is_opaque = rule.method in (Method.STATE, Method.STREAM)
        if rule.omits_attributes or (is_opaque and package_of(cls) != package_of(base)):
            extras.append(added_attributes.finder(cls, package_of(base)))
            break
    if not extras:
        return None

    def extra(instance: object, walk: object) -> dict[str, Any]:
        items = (item for each in extras for item in each(instance, walk).items())
        return {name: value for name, value in items if name not in ignored}

    return extra


def _cached_property_names(cls: type) -> list[str]:
    return [
        name
        for base in cls.__mro__[:-1]
        if base.__module__ != MODULE_HOME
        and (package_of(base) in _MEMO_PACKAGES or is_standard(package_of(base)))
        for name, value in vars(base).items()
        if type(value) is functools.cached_property and inspect.getattr_static(cls, name) is value
    ]


def hashes_by_value(cls: Any) -> bool:
    """Whether instances can be taken as immutable. A library's class need only define `__hash__`;
    the user's must also be frozen, or extend an immutable built-in."""
    if cls.__hash__ is None or cls.__hash__ is object.__hash__:
        return False
    return (
        issubclass(cls, _IMMUTABLE_BASES)
        or getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
        or module_origin(cls.__module__) >= Origin.LIBRARY
    )


def plan_for(cls: type) -> Plan:
    found, named = _rules_for(cls), _users_rule(cls)
    rule = named or next((r for _, r in found if r.method is not None), None) or _pickling_rule(cls)
    assert rule.method is not None
    ignored = frozenset(ignored_everywhere).union(*(each.ignored for _, each in found))
    if rule.method in (Method.REDUCE, Method.ATTRIBUTES, Method.MODULE):
        ignored = ignored.union(_cached_property_names(cls))
    return Plan(
        rule.method,
        rule.function,
        ignored,
        rule.counts_as or cls,
        hashes_by_value(cls) if rule.is_value is None else rule.is_value,
        None if named else _combined_extra(cls, rule, found, ignored),
        next((each.is_process for _, each in found if each.is_process), None),
        rule.is_extra_unseen,
        named is not None,
        rule.outline,
    )
