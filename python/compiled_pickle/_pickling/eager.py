"""What unwrap() must know of modules and callables to copy them without their compilation."""

import copy
import functools
from collections import OrderedDict
from collections.abc import Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .. import _core
from .._attributes import attributes_of
from .._torch.names import CHILDREN, ORIGINAL
from .._torch.parts import called_by, compiled_methods, is_module

#: Each table of forward hooks, and whether a wrapper's run before its original's.
_FORWARD_HOOKS = {
    "_forward_pre_hooks": True,
    "_forward_pre_hooks_with_kwargs": True,
    "_forward_hooks": False,
    "_forward_hooks_with_kwargs": False,
    "_forward_hooks_always_called": False,
}


def held_by(value: Any, *, is_root: bool) -> Iterable[Any]:
    """Return the objects that a deep copy of `value` would copy next. An object that is neither
    callable nor the root is not opened, or a model's trainer would be searched too."""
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
    lowest = min([0, *attributes["_forward_pre_hooks"], *attributes["_forward_hooks"]])
    for name in own:
        outer = {lowest - 1 - abs(key): hook for key, hook in own[name].items()}
        inner = attributes.get(name, {})
        attributes[name] = OrderedDict(
            {**outer, **inner} if _FORWARD_HOOKS[name] else {**inner, **outer}
        )
    vars(wrapper).clear()
    vars(wrapper).update(attributes)
    object.__setattr__(wrapper, "__class__", type(original))


def finish_copy(twin: Any) -> None:
    """Finish one of unwrap()'s copies: merge a wrapper's hooks, and make decorated methods
    eager."""
    if is_module(twin) and _core.recognise(twin):
        _merge_hooks(twin)
    for name, method in compiled_methods(twin).items():
        eager: dict[Any, Any] = {_core.Record: True}
        vars(twin)[name] = MethodType(copy.deepcopy(method, eager), twin)
