"""Lazy functions: a loaded compiled function is one, and its first call compiles it."""

import functools
import gc
import os
import pickle
import threading
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from .. import _patching
from .._core import Record
from .._torch.names import CALL, IN_PLACE, without_copied_marks
from . import function_marks, untrusted
from .patches import COMPILED_OBJECT

#: Compiles an original as a record says, unseen by Dynamo. None until Dynamo is imported.
_compile_now: Callable[[Record, Any], Any] | None = None

_lock = threading.RLock()
_NEVER = 1 << 30


def set_compiler(compile_now: Callable[[Record, Any], Any]) -> None:
    global _compile_now
    _compile_now = compile_now


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


def compiler() -> Callable[[Record, Any], Any]:
    """Return the function that compiles an original. Importing Dynamo is what sets it."""
    if _compile_now is None:
        with _lock:  # two threads that import Dynamo at once can each see half of it
            import torch._dynamo  # noqa: F401
    if _compile_now is None:
        raise RuntimeError(
            "cannot compile a loaded object: this torch's Dynamo was not recognised. Run "
            "`compiled-pickle doctor`, or load under compiled_pickle.configure(on_load='eager')"
        )
    return _compile_now


def _defer_full_collections(record: Record) -> tuple[int, ...] | None:
    """Suspend full garbage collections if the record has loaded kernels, and return the thresholds
    to restore. They take a sixth of a warm start, which is mostly imports, and find nothing."""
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
        replay = getattr(record.kernels, "replay", None)
        if replay is not None and (found := replay.find(original, args, kwargs)) is not None:
            return found[0](*found[1])
        if compiled is None:
            if untrusted.current.get() is not None:
                return untrusted.call(original, *args, **kwargs)
            if _compile_now is None and record.kind == "disable":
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


def lazy_function(record: Record, original: Any) -> Any:
    """Return a function that compiles `original` when it is first called.

    This must not look into `original` unless it is a function, as it may be only half loaded.
    """
    _patching.announce(COMPILED_OBJECT)
    function = _trampoline(record, original)
    source = original.__func__ if isinstance(original, MethodType) else original
    if isinstance(source, FunctionType):
        functools.update_wrapper(function, source, updated=())
        vars(function).update(without_copied_marks(vars(source)))
    elif not callable(original):
        raise TypeError(f"a compiled function cannot wrap a {type(original).__name__}")
    marks = function_marks.for_lazy_function(record, original, function, compiler)
    vars(function).update(marks, __wrapped__=original)
    return function


def compile_in_place(record: Record, module: Any) -> None:
    """Do what `Module.compile()` does, lazily."""
    import torch

    if not hasattr(torch.nn.Module, IN_PLACE):
        raise RuntimeError(
            f"cannot restore Module.compile() on a {type(module).__name__}: torch "
            f"{torch.__version__} lacks it. Load under compiled_pickle.configure(on_load='eager')"
        )
    if untrusted.current.get() is not None and CALL in vars(module):
        raise pickle.UnpicklingError(f"malformed compiled module: it replaces its own {CALL}")
    vars(module)[IN_PLACE] = lazy_function(record, getattr(module, CALL))


def lazy_module(record: Record, original: Any = None) -> Any:
    from . import loaded_modules  # which imports torch

    return loaded_modules.lazy_module(record, original)


#: The code of every lazy function.
CODE = _trampoline(Record("eager", {}), None).__code__

#: Dynamo must skip this code, as it skips that of its own wrappers.
UNTRACED_CODE = (CODE, compiler.__code__, _defer_full_collections.__code__)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
