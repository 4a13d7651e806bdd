"""Finds the function whose frame Dynamo would compile first, as a call of a module leads to it."""

from types import FunctionType, MethodType
from typing import Any

import torch

_MODULE_SCOPE = vars(torch.nn.modules.module)
_Module = torch.nn.Module


def _is_torchs(method: Any, name: str) -> bool:
    if type(method) is not MethodType or type(function := method.__func__) is not FunctionType:
        return False
    return function.__globals__ is _MODULE_SCOPE and function.__code__.co_name == name


def _has_hooks(module: Any) -> bool:
    scope = _MODULE_SCOPE
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or scope["_global_forward_hooks"]
        or scope["_global_forward_pre_hooks"]
        or scope["_global_backward_hooks"]
        or scope["_global_backward_pre_hooks"]
    )


def first_function(call: Any) -> Any:
    """Return a function or a method that does just what `call` does. Return anything else if there
    is none, as when hooks run around it."""
    if isinstance(call, _Module):
        call = call.__call__
    if _is_torchs(call, "_wrapped_call_impl"):
        if call.__self__._compiled_call_impl is not None:
            return None
        call = call.__self__._call_impl
    if _is_torchs(call, "_call_impl"):
        return None if _has_hooks(call.__self__) else call.__self__.forward
    return call
