"""Makes `copy` give a module's copy its own compiled methods."""

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from .. import _core
from .._patches import Place
from .._torch import parts
from .._torch.names import IN_PLACE
from . import lazy
from .hooks import hook_for


def function_copier(place: Place) -> Any:
    return _core.deepcopy_function


def without_functions(place: Place) -> Any:
    return place.get() - {FunctionType}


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


def copy_finisher(place: Place) -> Any:
    return hook_for(place, _core.copy_hook(_finish_deep_copy, place.get()))


def shallow_copy(original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    twin = original(module, *args, **kwargs)
    _compile_like(module, twin, {})
    return twin
