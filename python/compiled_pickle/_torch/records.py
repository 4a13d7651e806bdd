"""Recovers the arguments of `torch.compile` from Dynamo's context, as a record."""

import functools
import inspect
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from .._core import Record
from .names import GIVEN, RECORD

_signature = functools.lru_cache(maxsize=8)(inspect.signature)


def compile_defaults() -> dict[str, Any]:
    import torch

    parameters = _signature(torch.compile).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def non_default(arguments: dict[str, Any]) -> dict[str, Any]:
    defaults = {**compile_defaults(), "backend": "inductor", "mode": "default"}
    kept = {}
    for name, value in arguments.items():
        if name in ("fullgraph", "dynamic", "isolate_recompiles") and value is not None:
            value = bool(value)
        is_unset = value is None or (name == "options" and not value)
        is_default = type(value) in (str, bool) and value == defaults.get(name, False)
        if not (is_unset or is_default):
            kept[name] = value
    return kept


def _callbacks(context: Any) -> Iterator[Any]:
    """Yield Dynamo's layers, from the context's callback down to the backend."""
    callback = context.callback
    while callback is not None:
        yield callback
        inner = getattr(callback, "_torchdynamo_orig_backend", None)  # 2.9 and later
        callback = inner or getattr(callback, "_torchdynamo_orig_callable", None)


def _backend_name(backend: Any) -> Any:
    from torch._dynamo.backends import registry

    known = getattr(registry, "_COMPILER_FNS", None) or registry._BACKENDS  # the latter on 2.0
    name = getattr(backend, "__name__", None)
    names = [key for key, value in known.items() if value is backend]
    return name if name in names else next(iter(names), backend)


def _mode_or_options(config: dict[str, Any]) -> dict[str, Any]:
    """Return the mode that stands for these options, if one does. Torch drops the mode's name."""
    from torch import _inductor

    modes = _inductor.list_mode_options() if hasattr(_inductor, "list_mode_options") else {}
    for mode, options in modes.items():
        if options == config:
            return {"mode": mode}
    return {"options": dict(config)}


def _backend_arguments(backend: Any) -> dict[str, Any]:
    """Return the arguments that torch.compile folded into the backend that it gave to Dynamo."""
    if GIVEN in vars(backend):
        args, kwargs = vars(backend)[GIVEN]
        signature = _signature(type(backend).__init__)
        arguments = dict(signature.bind(None, *args, **kwargs).arguments)
        del arguments["self"]
    elif hasattr(backend, "compiler_fn"):
        arguments = {"backend": _backend_name(backend.compiler_fn), **backend.kwargs}
    else:
        arguments = {"name": getattr(backend, "name", None), **_mode_or_options(backend.config)}
    arguments["dynamic"] = backend.dynamic
    if backend.compiler_name == "aotinductor":
        arguments["options"] = {**(arguments.get("options") or {}), "use_aoti": True}
    return arguments


def _context_arguments(context: Any) -> dict[str, Any]:
    """Return what can be read back from a context that was made before our import."""
    layers = list(_callbacks(context))
    # With fullgraph, the layer that survives graph breaks is missing.
    allows_breaks = any(
        type(layer).__name__ == "ConvertFrame"
        or getattr(getattr(layer, "__code__", None), "co_name", "") == "_convert_frame"
        for layer in layers
    )
    limits = (getattr(layer, "_recompile_limit", None) for layer in layers)
    return {
        "backend": layers[-1],
        "nopython": not allows_breaks,
        "dynamic": getattr(context, "_dynamic", getattr(context, "dynamic", None)),
        "recompile_limit": next((limit for limit in limits if limit is not None), None),
        "isolate_recompiles": getattr(context, "_isolate_recompiles_id", -1) >= 0,
        "shapes_spec": getattr(context, "_shapes_spec", None),
        "dynamic_shapes": getattr(context, "_dynamic_shapes", None),  # its later name
        "guard_filter_fn": getattr(getattr(layers[0], "hooks", None), "guard_filter_fn", None),
    }


def _compile_arguments(context: Any) -> dict[str, Any]:
    if GIVEN in vars(context):
        positional, named = vars(context)[GIVEN]
        arguments = {**dict(zip(["backend"], positional, strict=False)), **named}
    else:
        arguments = _context_arguments(context)
    arguments["fullgraph"] = arguments.pop("nopython", False)
    backend = arguments.pop("backend", "inductor")
    if type(backend).__name__.startswith("_TorchCompile"):
        arguments.update(_backend_arguments(backend))
    else:  # torch 2.0, or a direct call of torch._dynamo.optimize
        arguments["backend"] = backend if GIVEN in vars(context) else _backend_name(backend)
    if (guard_filter := arguments.pop("guard_filter_fn", None)) is not None:
        arguments["options"] = {**(arguments.get("options") or {}), "guard_filter_fn": guard_filter}
    return non_default(arguments)


def _disable_record(reason: str | None, *, recursive: bool) -> Record:
    arguments: dict[str, Any] = {} if recursive else {"recursive": False}
    return Record("disable", arguments if reason is None else {**arguments, "reason": reason})


def record_of(context: Any) -> Record | None:
    """Return the record of a Dynamo context, or of a `disable` wrapper that has no context. None if
    the context neither compiles nor disables."""
    if isinstance(context, FunctionType):
        reason = vars(context).get("_torchdynamo_disable_msg")
        return _disable_record(reason, recursive=context.__code__.co_name == "_fn")
    if RECORD not in vars(context):
        kind = type(context).__name__
        if kind == "DisableContext":
            record = _disable_record(getattr(context, "msg", None), recursive=True)
        elif kind == "OptimizeContext":
            record = Record("compile", _compile_arguments(context))
        else:
            return None
        vars(context).setdefault(RECORD, record)
    return vars(context)[RECORD]
