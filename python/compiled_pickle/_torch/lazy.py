"""The function that a loaded copy is until, and after, its first call compiles it."""

import functools
import gc
import os
import threading
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

from .. import _core, _picklers
from .._core import Record
from .names import CALL, IN_PLACE, without_copied_marks

#: Code of ours that Dynamo must skip, as it skips its own wrappers. `dynamo.py` tells it so.
untraced_code: set[CodeType] = set()

#: Set by `dynamo.py`. Compiles an original as a record says, out of Dynamo's sight.
compile_now: Callable[[Record, Any], Any] | None = None

_lock = threading.RLock()
_NEVER = 1 << 30


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


def _import_dynamo() -> None:
    with _lock:  # two threads that import Dynamo at once can each see half of it
        import torch._dynamo  # noqa: F401
    if compile_now is None:
        raise RuntimeError(
            "cannot compile a loaded object: this torch's Dynamo was not recognised. Run "
            "`compiled-pickle doctor`, or load under compiled_pickle.configure(on_load='eager')"
        )


def compiler() -> Callable[[Record, Any], Any]:
    if compile_now is None:
        _import_dynamo()
    assert compile_now is not None
    return compile_now


def _defer_full_collections(record: Record) -> tuple[int, ...] | None:
    """A warm start is mostly imports, and a sixth of it goes on full garbage collections that find
    nothing. Young objects are still collected. Returns the thresholds to restore."""
    thresholds = gc.get_threshold()
    if not getattr(record.kernels, "loaded", None) or thresholds[2] == _NEVER:
        return None
    gc.set_threshold(thresholds[0], thresholds[1], _NEVER)
    return thresholds


def _trampoline(record: Record, original: Any) -> Any:
    compiled = None

    # A Python function, like torch's own wrapper: Dynamo would break a graph at anything else.
    def call_compiled(*args: Any, **kwargs: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            if compile_now is None and record.kind == "disable":
                return original(*args, **kwargs)  # without Dynamo, there is nothing to disable
            thresholds = _defer_full_collections(record)
            try:
                make = compiler()
                with _lock:
                    if compiled is None:
                        compiled = make(record, original)
                # None: torch.compile is switched off, perhaps just for now.
                return (original if compiled is None else compiled)(*args, **kwargs)
            finally:
                if thresholds is not None:
                    gc.set_threshold(*thresholds)
        return compiled(*args, **kwargs)

    return call_compiled


def _inlined(original: Any) -> Any:
    """What Dynamo traces in place of the wrapper, which must be a function or a method."""
    if isinstance(original, FunctionType | MethodType):
        return original
    return lambda *args, **kwargs: original(*args, **kwargs)


def lazy_function(record: Record, original: Any) -> Any:
    """Must not look into `original`, unless it is a function: it may be only half loaded."""
    _picklers.install()
    function = _trampoline(record, original)
    source = original.__func__ if isinstance(original, MethodType) else original
    if isinstance(source, FunctionType):
        functools.update_wrapper(function, source, updated=())
        vars(function).update(without_copied_marks(vars(source)))
    elif not callable(original):
        raise TypeError(f"a compiled function cannot wrap a {type(original).__name__}")
    # The attributes by which Dynamo knows its own wrappers.
    marks = {"_torchdynamo_orig_callable": original, "_torchdynamo_wrapper_id": id(function)}
    if record.kind == "disable":
        marks["_torchdynamo_disable"] = True
        marks["_torchdynamo_disable_msg"] = record.arguments.get("reason")
        marks["_torchdynamo_disable_recursive"] = record.arguments.get("recursive", True)
    else:
        marks["_torchdynamo_inline"] = _inlined(original)
        marks["_is_torch_compile"] = True
    vars(function).update(marks, __wrapped__=original)
    return function


def compile_in_place(record: Record, module: Any) -> None:
    import torch

    if not hasattr(torch.nn.Module, IN_PLACE):
        raise RuntimeError(
            f"cannot restore Module.compile() on a {type(module).__name__}: torch "
            f"{torch.__version__} lacks it. Load under compiled_pickle.configure(on_load='eager')"
        )
    vars(module)[IN_PLACE] = lazy_function(record, getattr(module, CALL))


def wrapper_entry(code: CodeType, original: str, context: str | None) -> tuple[Any, ...]:
    """An entry of the `wrapper_codes` binding, from the names of two closure variables."""
    cells = code.co_freevars
    return code, cells.index(original), None if context is None else cells.index(context)


TRAMPOLINE = wrapper_entry(_trampoline(Record("eager", {}), None).__code__, "original", "record")


def bind() -> None:
    untraced_code.update({TRAMPOLINE[0], compiler.__code__, _defer_full_collections.__code__})
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_renew_lock)
    _core.bind(
        wrapper_codes=(TRAMPOLINE,), lazy_function=lazy_function, compile_in_place=compile_in_place
    )
