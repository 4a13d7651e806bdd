"""Compiles a module in place, so that it runs the graphs that a wrapper around it would.

`Module.compile()` is the first choice. It leaves torch's own classes eager, though, and misses a
caller of `forward`, such as PEFT. There `forward` is compiled. It is never both: Dynamo would skip
a decorator that is later put on such a `forward`, as Accelerate's mixed precision is.
"""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

from .._core import Record
from .._pickling import lazy
from .._torch import parts
from .._torch.names import CALL, CONTEXT, FUNCTION_MARKS, IN_PLACE, RECORD
from . import module_hooks

_GRAPH_MODULE = "torch.fx.graph_module.GraphModule"

#: Classes whose own `__call__` passes its arguments and its result on unchanged.
_TRANSPARENT_CALLS = {_GRAPH_MODULE, "transformers.modeling_layers.GradientCheckpointingLayer"}

#: By class, the methods that a library compiles when it is given a wrapper around an instance.
_ENTRY_METHODS = dict.fromkeys(
    [f"{name}.core.module.LightningModule" for name in ("lightning.pytorch", "pytorch_lightning")],
    ("training_step", "validation_step", "test_step", "predict_step"),
)

_CALL_NAMES = frozenset({"__call__", "_wrapped_call_impl", CALL})


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def own_call(module: Any) -> Any:
    """Return the `__call__` with which the module's class does more than nn.Module, or None."""
    import torch

    for cls in type(module).__mro__:
        if cls is torch.nn.Module:
            break
        # Each GraphModule has a class of its own, and the `__call__` is on that.
        is_transparent = not _TRANSPARENT_CALLS.isdisjoint(
            map(
                _full_name, cls.__mro__ if "<locals>.GraphModuleImpl" in cls.__qualname__ else [cls]
            )
        )
        if "__call__" in vars(cls) and not is_transparent:
            return vars(cls)["__call__"]
    return None


def wrapper_runs_hooks() -> bool:
    """Whether a wrapper calls its original. On torch 2.0, which also lacks `Module.compile()`, it
    calls the original's `forward`."""
    import torch

    return hasattr(torch.nn.Module, IN_PLACE)


def _is_torch_code(code: CodeType) -> bool:
    return code.co_filename.startswith(os.path.dirname(str(sys.modules["torch"].__file__)) + os.sep)


def _has_torch_forward(module: Any) -> bool:
    """Whether `forward` is defined in torch, where Dynamo never starts tracing. A wrapper adds a
    frame to start in, as does compiling `forward`. `Module.compile()` adds none before 2.16."""
    code = getattr(module.forward, "__code__", None)
    is_method = isinstance(module.forward, MethodType)
    return is_method and code is not None and _is_torch_code(code)


def _has_lasting_forward(module: Any) -> bool:
    """Whether `forward` is its class's method, and will stay so. A GraphModule writes a new one
    whenever its graph is edited."""
    is_method = "forward" not in vars(module) and isinstance(module.forward, MethodType)
    return is_method and _GRAPH_MODULE not in map(_full_name, type(module).__mro__)


def _bypasses_call(record: Record, module: Any) -> bool:
    """Whether what `Module.compile()` sets would be passed over, or would do harm."""
    call = own_call(module)
    names = getattr(getattr(inspect.unwrap(call), "__code__", None), "co_names", ())
    if call is not None and _CALL_NAMES.isdisjoint(names):
        if "forward" in names:
            return True
        raise ValueError(
            "its class has a __call__ that calls neither forward nor super().__call__, "
            "so it would run eagerly"
        )
    # Inside another compiled function, Dynamo goes straight to `forward`, and so would not see
    # that the module is disabled. A lazy module's hook must have run before Dynamo looks at it.
    is_lazy = "_initialize_hook" in vars(module)  # set by LazyModuleMixin, in every version
    return record.kind == "disable" or is_lazy or not wrapper_runs_hooks()


def compiler_of(record: Record, wrapper: Any) -> Callable[[Any], Any]:
    """Return a function that compiles as `wrapper` does, or without one as `record` says. A wrapper
    that torch made has Dynamo's context, which may hold more than the record."""
    if wrapper is None or RECORD in vars(wrapper):
        return functools.partial(lazy.lazy_function, record)
    return vars(wrapper)[CONTEXT]


def wrapper_compiles_hooks(record: Record, module: Any) -> bool:
    return record.kind == "compile" and wrapper_runs_hooks() and not _has_torch_forward(module)


def compiled_hook(compile: Callable[[Any], Any], hook: Any) -> Any:
    """Compile a hook that is a plain function. Owners of other hooks may look for them by type."""
    function = getattr(hook, "__func__", hook)
    is_plain = type(function) is FunctionType and FUNCTION_MARKS.isdisjoint(vars(function))
    return compile(hook) if is_plain and not _is_torch_code(function.__code__) else hook


def _needs_forward(record: Record, module: Any, is_exposed: bool) -> bool:
    if _bypasses_call(record, module) or _has_torch_forward(module):
        return True
    # A wrapper compiles its original's hooks, which only `Module.compile()` does too.
    return is_exposed and _has_lasting_forward(module) and not module_hooks.has_call_hooks(module)


def compiled_attributes(
    record: Record,
    module: Any,
    compile: Callable[[Any], Any],
    *,
    is_exposed: bool = False,
    has_outer_hooks: bool = False,
) -> dict[str, Any]:
    """Return the attributes that make `module` run compiled. It is not changed yet.

    Args:
        is_exposed: Other code may call its `forward` directly.
        has_outer_hooks: It is to get hooks that must stay outside what is compiled.

    Raises:
        ValueError: The module cannot run compiled in place.
    """
    if _needs_forward(record, module, is_exposed) or has_outer_hooks:
        later = getattr(type(module), "cls_to_become", None)
        if later is not None and later.forward is not type(module).forward:
            raise ValueError("it is a lazy module that has yet to get its forward. Call it first")
        if parts.wraps_compiled(getattr(module.forward, "__func__", module.forward)):
            raise ValueError("torch.compile would skip the decorator over its compiled forward")
        targets = {"forward": module.forward}
    else:
        targets = {IN_PLACE: getattr(module, CALL)}
    for cls in type(module).__mro__ if record.kind == "compile" else ():
        for name in _ENTRY_METHODS.get(_full_name(cls), ()):
            if name not in vars(module) and getattr(type(module), name) is not getattr(cls, name):
                targets[name] = getattr(module, name)
    return {name: compile(target) for name, target in targets.items()}
