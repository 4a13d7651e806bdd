"""Teaches the core Dynamo's wrappers, and Dynamo ours. Imported once Dynamo is."""

import functools
from collections.abc import Callable
from types import CodeType
from typing import Any

from torch import _dynamo  # not yet an attribute of torch when this runs
from torch._dynamo import eval_frame, external_utils

from .. import _core, _picklers
from . import compiling, lazy, modules
from .names import CONTEXT, GIVEN, ORIGINAL, RECORD


def _nested_code(function: Any, *names: str) -> CodeType | None:
    codes = [constant for constant in function.__code__.co_consts if type(constant) is CodeType]
    return next((code for code in codes if code.co_name in names), None)


def _wrapper_codes() -> tuple[Any, ...]:
    compiled = _nested_code(eval_frame._TorchDynamoContext.__call__, "compile_wrapper", "_fn")
    if compiled is None:
        raise LookupError("torch.compile's function wrapper was not found")
    entries = [lazy.TRAMPOLINE, lazy.wrapper_entry(compiled, "fn", "self")]
    disabled = _nested_code(eval_frame.DisableContext.__call__, "_fn")
    if disabled is not None and disabled is not compiled:  # one and the same before 2.4
        context = "self" if "self" in disabled.co_freevars else None
        entries.append(lazy.wrapper_entry(disabled, "fn", context))
    if hasattr(external_utils, "get_nonrecursive_disable_wrapper"):  # 2.7 and later
        code = external_utils.get_nonrecursive_disable_wrapper(_wrapper_codes).__code__
        entries.append(lazy.wrapper_entry(code, "fn", None))
    return tuple(entries)


def _note_arguments() -> None:
    """Every torch.compile calls this, even one that was imported by name before us."""
    optimize = _dynamo.optimize

    def optimize_and_note(*args: Any, **kwargs: Any) -> Any:
        context = optimize(*args, **kwargs)
        vars(context)[GIVEN] = (args, kwargs)
        return context

    lazy.untraced_code.add(optimize_and_note.__code__)
    _dynamo.optimize = functools.wraps(optimize)(optimize_and_note)


class _MadeOnDemand:
    """An attribute that compiling gives a wrapper, for a loaded one that has not been compiled."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, wrapper: Any, owner: type | None = None) -> Any:
        if wrapper is None:
            return self
        if RECORD in vars(wrapper):
            real = _compile_module(vars(wrapper)[RECORD], getattr(wrapper, ORIGINAL))
            if self._name in vars(real):
                return vars(wrapper).setdefault(self._name, vars(real)[self._name])
        raise AttributeError(self._name)


_compile_module: Callable[..., Any] = _dynamo.disable(compiling.apply_record)


def install() -> None:
    inline = getattr(external_utils, "wrap_inline", None)  # 2.1 and later
    _core.bind(
        wrapper_codes=_wrapper_codes(),
        inline_code=inline and _nested_code(inline, "inner"),
    )
    _note_arguments()
    wrapper_type = eval_frame.OptimizedModule
    wrapper_type.__deepcopy__ = modules.deepcopy_wrapper
    for name in (CONTEXT, "_torchdynamo_orig_callable", "get_compiler_config"):
        setattr(wrapper_type, name, _MadeOnDemand(name))
    for code in (*lazy.untraced_code, _MadeOnDemand.__get__.__code__):
        eval_frame.skip_code(code)
    modules.adopt_wrapper_type(wrapper_type)
    _picklers.install()
    lazy.compile_now = _dynamo.disable(compiling.compile_callable)
