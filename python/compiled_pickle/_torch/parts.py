"""Finds the parts of a value that may be compiled."""

import functools
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any

from .. import _core
from .._attributes import attributes_of
from .names import CALL, CHILDREN


def is_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def is_tensor_or_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(type(value), torch.Tensor | torch.nn.Module)


def innermost(value: Any) -> Any:
    """Return what lies under every compile wrapper directly around `value`."""
    while found := _core.recognise(value):
        value = found[1]
    return value


def wraps_compiled(function: Any) -> bool:
    """Whether `function` is compiled, or is a chain of decorators over a function that is."""
    for _ in range(100):
        if not isinstance(function, FunctionType):
            break
        if found := _core.recognise(function):
            return found[0].kind == "compile"
        function = vars(function).get("__wrapped__")
    return False


def compiled_methods(value: object) -> dict[str, Any]:
    """Return the methods of the value's class that are decorated with torch.compile."""
    if isinstance(value, type) or not hasattr(value, "__dict__"):
        return {}
    methods: dict[str, Any] = {}
    for base in reversed(type(value).__mro__):
        if not str(base.__module__).startswith(("builtins", "torch.")):
            methods.update(vars(base))
    return {k: v for k, v in methods.items() if wraps_compiled(v) and k not in vars(value)}


def compiled_bound_methods(module: Any) -> Iterator[tuple[str, _core.Record, MethodType]]:
    """Yield the name, record and original of each attribute that is a compiled bound method."""
    for name, value in list(vars(module).items()):
        found = _core.recognise(value) if isinstance(value, FunctionType) else None
        if found and isinstance(found[1], MethodType):
            yield name, found[0], found[1]


def is_module_call(method: MethodType) -> bool:
    return getattr(method, "__name__", "") in ("_wrapped_call_impl", CALL)


def called_by(value: Any) -> Iterable[Any]:
    """Return the callables that calling `value` is known to lead to."""
    if is_module(value):
        own = vars(value)  # getattr would be passed on from a wrapper to its original
        members = [*own.get(CHILDREN, {}).values(), *filter(callable, own.values())]
        return [*members, *compiled_methods(value).values()]
    if found := _core.recognise(value):
        return [found[1]]
    if isinstance(value, MethodType):
        calls_owner = is_module_call(value) or getattr(value, "__name__", "") == "forward"
        calls_owner = calls_owner or wraps_compiled(value.__func__)
        return [value.__func__, value.__self__] if calls_owner else [value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, *filter(callable, (*value.args, *value.keywords.values()))]
    if isinstance(value, FunctionType):
        return [vars(value)["__wrapped__"]] if "__wrapped__" in vars(value) else []
    if callable(value) and not isinstance(value, type):
        return [*filter(callable, attributes_of(value).values()), *compiled_methods(value).values()]
    return []


def reached_from(root: Any) -> Iterator[tuple[int, Any]]:
    """Yield the root and all that calling it leads to, each with its depth, outer first."""
    seen = {id(root)}
    found = [(0, root)]
    for depth, value in found:
        yield depth, value
        for part in called_by(value):
            if id(part) not in seen:
                seen.add(id(part))
                found.append((depth + 1, part))
