"""Calls torch.compile as a record says."""

import inspect
import itertools
from typing import Any

import torch
from torch import _dynamo  # not yet an attribute of torch when this runs
from torch._dynamo import config, eval_frame, external_utils

from .. import _core
from .._core import Record
from .._torch.names import CONTEXT, RECORD
from .._torch.records import compile_defaults
from . import shapes_spec

#: How many versions of one code object Dynamo compiles before it gives up. Renamed in 2.7.
_LIMIT = "recompile_limit" if hasattr(config, "recompile_limit") else "cache_size_limit"
_copy_counter = itertools.count()


def _versions_compiled(original: Any) -> int:
    """Return how many versions Dynamo holds of the frame that `original` begins with."""
    if not hasattr(eval_frame, "_debug_get_cache_entry_list"):  # 2.0: assume one for each copy
        return next(_copy_counter)
    owner = getattr(original, "__self__", original)
    entries = (original, getattr(owner, "forward", None), external_utils.wrap_inline(len))
    codes = [getattr(entry, "__code__", None) for entry in entries]
    return max(len(eval_frame._debug_get_cache_entry_list(c)) for c in codes if inspect.iscode(c))


def _raised_limit(record: Record, original: Any) -> int | None:
    """Return a higher recompile limit for a loaded copy, or None if the present one will do.

    A class or backend that was stored by value is new after each load, so Dynamo compiles shared
    code again for each copy. At the usual limit, later copies would run eagerly.
    """
    if record.kind != "compile" or "recompile_limit" in record.arguments:
        return None
    limit, used = getattr(config, _LIMIT), _versions_compiled(original)
    return limit + used if used * 2 >= limit else None


def _disable(record: Record, original: Any) -> Any:
    known = inspect.signature(_dynamo.disable).parameters
    arguments = record.arguments
    if "reason" not in known:  # before 2.7; it only words a message
        arguments.pop("reason", None)
    return _dynamo.disable(original, **arguments)


def _compile(record: Record, original: Any, extra: dict[str, Any]) -> Any:
    arguments = {
        "backend": "inductor",
        **shapes_spec.without_attached(record.arguments, original),
        **extra,
    }
    try:
        # Lightning wraps it, and would leave a mark on the original.
        return inspect.unwrap(torch.compile)(original, **arguments)
    except Exception as error:
        name = getattr(original, "__qualname__", type(original).__name__)
        raise RuntimeError(
            f"cannot compile the loaded {name} with {record.arguments}: {error}\n"
            "Provide what is missing, or override it with compiled_pickle.configure(on_load=...) "
            "and load again."
        ) from error


def apply_record(record: Record, original: Any, **extra: Any) -> Any:
    """Return torch's own wrapper over `original`, or `original` if torch.compile is switched
    off."""
    is_wrapper = isinstance(original, torch.nn.Module) and _core.recognise(original) is not None
    # Given a module wrapper, torch would compile only its original's forward, without any hooks.
    target = torch.nn.Identity() if is_wrapper else original
    made = _disable(record, target) if record.kind == "disable" else _compile(record, target, extra)
    if made is target:
        return original
    if isinstance(made, eval_frame.OptimizedModule):
        context = vars(made)[CONTEXT]
        vars(context)[RECORD] = record
        return eval_frame.OptimizedModule(original, context) if is_wrapper else made
    if record.kind == "compile":
        context = made.__closure__[made.__code__.co_freevars.index("self")].cell_contents
        vars(context)[RECORD] = record
    return made


def compile_callable(record: Record, original: Any) -> Any:
    """Return what a lazy function calls, or None while torch.compile is switched off."""
    limit = _raised_limit(record, original)
    by_argument = limit is not None and "recompile_limit" in compile_defaults()  # 2.13 and later
    made = apply_record(record, original, **({"recompile_limit": limit} if by_argument else {}))
    if made is original:
        return None
    call = made.forward if isinstance(made, eval_frame.OptimizedModule) else made
    if limit is None or by_argument:
        return call

    def call_with_limit(*args: Any, **kwargs: Any) -> Any:
        with config.patch(**{_LIMIT: max(limit, getattr(config, _LIMIT))}):
            return call(*args, **kwargs)

    eval_frame.skip_code(call_with_limit.__code__)
    return call_with_limit
