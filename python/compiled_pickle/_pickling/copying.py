"""Makes `copy` give a module's copy its own compiled methods."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from .. import _core
from .._patching import Target
from .._torch import parts
from .._torch.names import CHILDREN, IN_PLACE
from . import lazy
from .hooks import hook_for


def function_copier(target: Target) -> Any:
    return _core.deepcopy_function


def without_functions(target: Target) -> Any:
    return target.get() - {FunctionType}


def _rebind_compiled_methods(module: Any, twin: Any, memo: dict[Any, Any]) -> None:
    """Give the copy `twin` its own compiled methods where the module's way of copying dropped or
    shared them. It would otherwise run eagerly, or run the original's weights."""
    if twin is module or not parts.is_module(twin) or _core.recognise(twin):
        return
    copies_itself = hasattr(type(module), "__deepcopy__")
    for name, record, method in parts.compiled_bound_methods(module):
        if method.__self__ is not module:
            continue
        function = method.__func__
        is_own_method = name == IN_PLACE or function is getattr(type(module), name, None)
        is_dropped = vars(twin).get(name) is None and (copies_itself or name == IN_PLACE)
        is_shared = vars(twin).get(name) is vars(module)[name]
        if not (is_shared or (is_dropped and is_own_method)):
            continue
        record = record.__deepcopy__(memo)
        if not is_own_method:
            vars(twin)[name] = _core._method(record, function, twin)
        elif record.kind == "eager":
            vars(twin).pop(name, None)
        elif name == IN_PLACE:
            lazy.compile_in_place(record, twin)
        else:  # each FX GraphModule has a class, and a forward, of its own
            vars(twin)[name] = _core._method(record, getattr(type(twin), name, function), twin)


def _finish_deep_copy(module: Any, memo: dict[Any, Any]) -> None:
    _rebind_compiled_methods(module, memo.get(id(module)), memo)


def copy_finisher(target: Target) -> Any:
    return hook_for(target, _core.copy_hook(_finish_deep_copy, target.get()))


def shallow_copy(original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    twin = original(module, *args, **kwargs)
    _rebind_compiled_methods(module, twin, {})
    return twin


def set_state(restore: Callable[..., Any], /, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Bind a shallow copy's compiled methods to the copy, which is known by its shared children."""
    result = restore(self, *args, **kwargs)
    attributes = vars(self)
    if "forward" in attributes:
        for name, record, method in parts.compiled_bound_methods(self):
            owner = method.__self__
            is_twin = owner is not self and type(owner) is type(self)
            if is_twin and vars(owner).get(CHILDREN, ()) is attributes.get(CHILDREN):
                attributes[name] = _core._method(record, method.__func__, self)
    return result
