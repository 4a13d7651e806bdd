"""Makes `copy` give a module's copy its own compiled methods."""

from collections.abc import Callable
from types import FunctionType, MethodType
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


def _compile_like(module: Any, twin: Any, memo: dict[Any, Any]) -> None:
    """A module's own way of copying may drop its compiled methods, or share them. The copy would
    then run eagerly, or run the original's weights."""
    if twin is module or not parts.is_module(twin) or _core.recognise(twin):
        return
    copies_itself = hasattr(type(module), "__deepcopy__")
    for name, value in list(vars(module).items()):
        found = _core.recognise(value) if isinstance(value, FunctionType) else None
        if not (found and isinstance(found[1], MethodType) and found[1].__self__ is module):
            continue
        function = found[1].__func__
        is_own_method = name == IN_PLACE or function is getattr(type(module), name, None)
        is_dropped = vars(twin).get(name) is None and (copies_itself or name == IN_PLACE)
        if not (vars(twin).get(name) is value or (is_dropped and is_own_method)):
            continue
        record = found[0].__deepcopy__(memo)
        if not is_own_method:
            vars(twin)[name] = _core._method(record, function, twin)
        elif record.kind == "eager":
            vars(twin).pop(name, None)
        elif name == IN_PLACE:
            lazy.compile_in_place(record, twin)
        else:  # each FX GraphModule has a class, and a forward, of its own
            vars(twin)[name] = _core._method(record, getattr(type(twin), name, function), twin)


def _finish_deep_copy(module: Any, memo: dict[Any, Any]) -> None:
    _compile_like(module, memo.get(id(module)), memo)


def copy_finisher(target: Target) -> Any:
    return hook_for(target, _core.copy_hook(_finish_deep_copy, target.get()))


def shallow_copy(original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    twin = original(module, *args, **kwargs)
    _compile_like(module, twin, {})
    return twin


def set_state(restore: Callable[..., Any], /, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Bind a shallow copy's compiled methods to the copy. It shares its original's tables."""
    result = restore(self, *args, **kwargs)
    attributes = vars(self)
    for name, value in list(attributes.items()) if "forward" in attributes else ():
        found = _core.recognise(value) if isinstance(value, FunctionType) else None
        if found and isinstance(method := found[1], MethodType):
            owner = method.__self__
            is_twin = owner is not self and type(owner) is type(self)
            if is_twin and vars(owner).get(CHILDREN, ()) is attributes.get(CHILDREN):
                attributes[name] = _core._method(found[0], method.__func__, self)
    return result
