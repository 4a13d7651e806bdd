"""Gives a lazy function the attributes that torch sets on a function that it has compiled."""

import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from .._core import Record
from .._torch.parts import is_module
from .._torch.versions import release


def _inlined(original: Any) -> Any:
    """Return what Dynamo traces in place of the wrapper, which must be a function or a method."""
    if isinstance(original, FunctionType | MethodType):
        return original
    return lambda *args, **kwargs: original(*args, **kwargs)


def _public_names() -> list[str]:
    """Return the names of the functions that this torch sets on a compiled function."""
    names = ["get_compiler_config"] if release() >= (2, 1) else []
    config = sys.modules.get("torch._dynamo.config")
    if getattr(config, "enable_aot_compile", False) if config else release() >= (2, 10):
        names.append("aot_compile")
    return names


def _forwarder(name: str, record: Record, original: Any, compiler: Callable[[], Any]) -> Any:
    """Return a function that compiles `original`, and calls the wrapper's attribute `name`."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        compiler()
        from .compiling import apply_record

        return getattr(apply_record(record, original), name)(*args, **kwargs)

    forward.__name__ = name
    return forward


def for_lazy_function(
    record: Record, original: Any, function: Any, compiler: Callable[[], Any]
) -> dict[str, Any]:
    """Return the attributes for `function`. `compiler` imports Dynamo when it is called."""
    # torch.compile compiles this in the wrapper's place. Given a module, it would return a module.
    inner = original.__call__ if is_module(original) else original
    marks = {"_torchdynamo_orig_callable": inner, "_torchdynamo_wrapper_id": id(function)}
    if record.kind == "disable":
        marks["_torchdynamo_disable"] = True
        marks["_torchdynamo_disable_msg"] = record.arguments.get("reason")
        marks["_torchdynamo_disable_recursive"] = record.arguments.get("recursive", True)
    else:
        marks["_torchdynamo_inline"] = _inlined(original)
        marks["_is_torch_compile"] = True
        for name in _public_names():
            marks[name] = _forwarder(name, record, original, compiler)
    return marks
