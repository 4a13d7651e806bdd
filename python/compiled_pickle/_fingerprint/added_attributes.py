"""Finds the attributes that a subclass, or the user, has added to a type that has a rule.

A rule reads what its own type holds. The other attributes are those that the library's own methods
do not set.
"""

import functools
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from .._attributes import dict_of, is_dunder, slots_of
from .bytecode import decorator_chain, nested_codes
from .origins import package_of
from .rules import Extra


def _functions(member: Any) -> Iterator[FunctionType]:
    for name in ("__func__", "fget", "fset", "func"):
        if type(found := getattr(member, name, None)) is FunctionType:
            yield found
    yield from decorator_chain(member)


@functools.lru_cache(maxsize=256)
def _attributes_set_by(cls: type) -> frozenset[str]:
    """Return the private names in a class's code, those in its constructor, and its
    descriptors'."""
    found = set()
    for name, member in vars(cls).items():
        if hasattr(type(member), "__get__") and type(member) is not FunctionType:
            found.add(name)
        for code in (code for each in _functions(member) for code in nested_codes(each.__code__)):
            names = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
            is_setter = name in ("__init__", "__set_name__")
            found |= {each for each in names if is_setter or each.startswith("_")}
    return frozenset(found)


def finder(cls: type, package: str) -> Extra:
    """Return an `Extra` that finds the attributes which the bases in `package` do not set."""
    own = {package, "builtins", f"_{package}"}
    library = [base for base in cls.__mro__ if package_of(base) in own]
    foreign = [base for base in cls.__mro__ if base not in library]
    known = frozenset().union(*map(_attributes_set_by, library))

    def added(instance: object, walk: object) -> dict[str, Any]:
        found = {k: v for k, v in dict_of(instance).items() if k not in known and not is_dunder(k)}
        # functools.wraps copies these, and they count with the function that they came from.
        copied = dict_of(dict_of(instance).get("__wrapped__"))
        found = {k: v for k, v in found.items() if k not in copied or copied[k] is not v}
        return found | slots_of(instance, foreign)

    return added
