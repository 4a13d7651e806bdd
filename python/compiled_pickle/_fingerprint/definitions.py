"""What the C walk asks about the definitions of functions and classes."""

import inspect
import logging
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from .._attributes import is_dunder
from .bytecode import globals_named
from .origins import is_third_party, is_users_class, is_users_function

#: For a library's generated functions, by the prefix of their file name: a function that returns
#: what counts in their place, or None. `libraries/` adds these.
stand_ins: dict[str, Callable[[FunctionType], object]] = {}

#: Packages whose globals are only memos, or are counted in another way. `libraries/` adds these.
memo_keepers: set[str] = set()


def stand_in_for(function: FunctionType) -> object:
    filename = function.__code__.co_filename
    for prefix, stand_in in stand_ins.items():
        if filename.startswith(prefix):
            return stand_in(function)
    return None


def annotations_of(definition: Any) -> dict[str, Any] | None:
    if sys.version_info >= (3, 14):
        import annotationlib

        # Asking a class for its annotations would add to its __dict__, and so change its pickle.
        own = vars(definition) if isinstance(definition, type) else {}
        found = own.get("__annotations_cache__")
        annotate = own.get("__annotate_func__")
        try:
            if not isinstance(definition, type):
                found = definition.__annotations__
            elif found is None and annotate is not None:
                found = annotate(annotationlib.Format.VALUE)
        except NameError:  # the name is imported only for type checkers
            annotate = annotate or definition.__annotate__
            found = annotationlib.call_annotate_function(annotate, annotationlib.Format.STRING)
    else:
        found = definition.__annotations__
    return {"__annotations__": dict(found)} if found else None


def is_generated_doc(doc: str, cls: Any) -> bool:
    """Whether it is the docstring that a dataclass or a named tuple gets for lack of one."""
    if issubclass(cls, tuple) and "_fields" in vars(cls):
        return doc == cls.__name__ + repr(cls._fields).replace("'", "")
    if "__dataclass_fields__" not in vars(cls) or not doc.endswith(")"):
        return False
    # The defaults may have changed since it was written, so compare only the names and their order.
    rest = doc.removeprefix(cls.__name__)
    for name in inspect.signature(cls).parameters:
        _, found, rest = rest.partition(name)
        if not found:
            return False
    return bool(cls.__dataclass_fields__) or rest == "()"


def _is_state(value: Any) -> bool:
    kind = type(value)
    if kind is FunctionType:
        return is_users_function(value)
    if issubclass(kind, type):
        return is_users_class(value)
    if kind is ContextVar:
        current = value.get(None)
        return current is not None and not (type(current) in (dict, list, tuple) and not current)
    is_typing = str(kind.__module__).startswith("typing")
    return not (is_typing or issubclass(kind, ModuleType | BuiltinFunctionType | logging.Logger))


def installed_globals(closure: FunctionType, walk: Any) -> dict[str, Any]:
    """Return the state that an installed package's closure reads from its module's globals,
    directly or through that module's other functions. Datasets' own hash reads the same."""
    namespace, found = closure.__globals__, {}
    package = str(namespace.get("__name__")).partition(".")[0]
    if package in memo_keepers or not is_third_party(closure.__code__.co_filename):
        return {}
    values = walk.entries_of(namespace, namespace)
    functions, seen = [closure], set()
    for function in functions:
        for name in globals_named(function.__code__):
            if name in seen or name not in values or is_dunder(name):
                continue
            seen.add(name)
            if type(values[name]) is FunctionType and values[name].__globals__ is namespace:
                functions.append(values[name])
            elif _is_state(values[name]):
                found[name] = values[name]
    return found
