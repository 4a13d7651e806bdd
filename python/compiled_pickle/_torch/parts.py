"""Finds the parts of a value that may be compiled."""

import copy
import functools
import sys
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .. import _core
from .._rules import attributes_of
from .names import CALL, CHILDREN, ORIGINAL

#: Each table of forward hooks, and whether a wrapper's run before its original's.
_FORWARD_HOOKS = {
    "_forward_pre_hooks": True,
    "_forward_pre_hooks_with_kwargs": True,
    "_forward_hooks": False,
    "_forward_hooks_with_kwargs": False,
    "_forward_hooks_always_called": False,
}


def is_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def is_tensor_or_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(type(value), torch.Tensor | torch.nn.Module)


def wraps_compiled(function: Any) -> bool:
    """Whether it is a compiled function, under any number of decorators."""
    for _ in range(100):
        if not isinstance(function, FunctionType):
            break
        if found := _core.recognise(function):
            return found[0].kind == "compile"
        function = vars(function).get("__wrapped__")
    return False


def compiled_methods(value: object) -> dict[str, Any]:
    """The methods of the value's class that are decorated with torch.compile."""
    if isinstance(value, type) or not hasattr(value, "__dict__"):
        return {}
    methods: dict[str, Any] = {}
    for base in reversed(type(value).__mro__):
        if not str(base.__module__).startswith(("builtins", "torch.")):
            methods.update(vars(base))
    return {k: v for k, v in methods.items() if wraps_compiled(v) and k not in vars(value)}


def is_module_call(method: MethodType) -> bool:
    return getattr(method, "__name__", "") in ("_wrapped_call_impl", CALL)


def _members(module: Any) -> list[Any]:
    """Through __dict__, since a wrapper passes other attributes on to its original."""
    children = vars(module).get(CHILDREN, {})
    return [*children.values(), *filter(callable, vars(module).values())]


def called_by(value: Any) -> Iterable[Any]:
    """The callables that calling `value` is known to lead to."""
    if is_module(value):
        return [*_members(value), *compiled_methods(value).values()]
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
        own = filter(callable, attributes_of(value).values())
        return [*own, *compiled_methods(value).values()]
    return []


def reached_from(root: Any) -> Iterator[tuple[int, Any]]:
    """The root and everything that calling it leads to, each with its depth, outer first."""
    seen = {id(root)}
    found = [(0, root)]
    for depth, value in found:
        yield depth, value
        for part in called_by(value):
            if id(part) not in seen:
                seen.add(id(part))
                found.append((depth + 1, part))


def held_by(value: Any, *, is_root: bool) -> Iterable[Any]:
    """Everything that a deep copy of `value` would copy next. An object that cannot be called is
    opened only if it is the root, or a model's trainer would be searched too."""
    if isinstance(value, dict):
        return [*value.keys(), *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, FunctionType):
        return called_by(value)
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords, *vars(value).values()]
    if isinstance(value, type | ModuleType) or not (is_root or callable(value)):
        return []
    return attributes_of(value).values()


def _merge_hooks(wrapper: Any) -> None:
    """Turn an eager wrapper into a shallow copy of its original that has the hooks of both."""
    own = _core.wrapper_state(wrapper)
    original = vars(wrapper)[CHILDREN][ORIGINAL]
    attributes = attributes_of(original)
    if not own.keys() <= _FORWARD_HOOKS.keys() or attributes.keys() != vars(original).keys():
        return  # the wrapper stays, and calls its original eagerly
    # Ids from different processes may collide, so the wrapper's go below all others.
    lowest = min(0, 0, *attributes["_forward_pre_hooks"], *attributes["_forward_hooks"])
    for name in own:
        outer = {lowest - 1 - abs(key): hook for key, hook in own[name].items()}
        inner = attributes.get(name, {})
        attributes[name] = OrderedDict(
            {**outer, **inner} if _FORWARD_HOOKS[name] else {**inner, **outer}
        )
    vars(wrapper).clear()
    vars(wrapper).update(attributes)
    object.__setattr__(wrapper, "__class__", type(original))


def finish_eager_copy(twin: Any) -> None:
    """Do for a copy made by unwrap() what deepcopy cannot."""
    if is_module(twin) and _core.recognise(twin):
        _merge_hooks(twin)
    for name, method in compiled_methods(twin).items():
        eager: dict[Any, Any] = {_core.Record: True}
        vars(twin)[name] = MethodType(copy.deepcopy(method, eager), twin)
