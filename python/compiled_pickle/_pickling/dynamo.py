"""Tells the C core how to recognise Dynamo's wrappers, and tells Dynamo to skip ours.

This module is imported when Dynamo is.
"""

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from torch import _dynamo  # not yet an attribute of torch when this runs
from torch._dynamo import eval_frame, external_utils

from .. import _patching
from .._torch import recognition
from .._torch.names import CONTEXT, ORIGINAL, RECORD
from . import arguments, compiling, lazy, loaded_modules, picklers
from .patches import COMPILED_OBJECT


def _nested_code(function: Any, *names: str) -> CodeType | None:
    codes = [constant for constant in function.__code__.co_consts if type(constant) is CodeType]
    return next((code for code in codes if code.co_name in names), None)


def _add_wrapper_codes() -> None:
    compiled = _nested_code(eval_frame._TorchDynamoContext.__call__, "compile_wrapper", "_fn")
    if compiled is None:
        raise LookupError("torch.compile's function wrapper was not found")
    inline = getattr(external_utils, "wrap_inline", None)  # 2.1 and later
    if inline and (inner := _nested_code(inline, "inner")):
        recognition.inline_codes.append(inner)
    recognition.add_wrapper_code(compiled, "fn", "self")
    disabled = _nested_code(eval_frame.DisableContext.__call__, "_fn")
    if disabled is not None and disabled is not compiled:  # one and the same before 2.4
        context = "self" if "self" in disabled.co_freevars else None
        recognition.add_wrapper_code(disabled, "fn", context)
    if hasattr(external_utils, "get_nonrecursive_disable_wrapper"):  # 2.7 and later
        code = external_utils.get_nonrecursive_disable_wrapper(_nested_code).__code__
        recognition.add_wrapper_code(code, "fn", None)


class MadeOnDemand:
    """Gives a loaded wrapper, on first use, an attribute that torch.compile would have set.

    Two are hidden from torch.compile, so that a copy can be compiled again: it would follow
    `_torchdynamo_orig_callable` and return a bare function, and it refuses a module that has
    `get_compiler_config`. Stock torch's copies lack both.
    """

    def __init__(self, target: _patching.Target) -> None:
        self._name = target.name

    def __get__(self, wrapper: Any, owner: type | None = None) -> Any:
        if wrapper is None:
            return self
        is_hidden = self._name != CONTEXT and sys._getframe(1).f_globals is vars(eval_frame)
        if RECORD in vars(wrapper) and not is_hidden:
            real = _compile_module(vars(wrapper)[RECORD], getattr(wrapper, ORIGINAL))
            if self._name == CONTEXT and CONTEXT in vars(real):
                return vars(wrapper).setdefault(CONTEXT, vars(real)[CONTEXT])
            if self._name in vars(real):
                return vars(real)[self._name]
        raise AttributeError(self._name)


_compile_module: Callable[..., Any] = _dynamo.disable(compiling.apply_record)


def get_attribute(original: Any, wrapper: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Serve a loaded wrapper's `get_compiler_config` from `__getattr__`. Torch 2.14 looks for that
    name without running descriptors, so a `MadeOnDemand` could not hide from it."""
    if name == "get_compiler_config" and RECORD in vars(wrapper):
        real = _compile_module(vars(wrapper)[RECORD], getattr(wrapper, ORIGINAL))
        if name in vars(real):
            return vars(real)[name]
    return original(wrapper, name, *args, **kwargs)


def prepare(_: object) -> None:
    _add_wrapper_codes()
    untraced = (
        arguments.note_backend,
        arguments.note_context,
        MadeOnDemand.__get__,
        get_attribute,
    )
    codes = [function.__code__ for function in (*untraced, *picklers.UNTRACED)]
    for code in (*codes, *lazy.UNTRACED_CODE, _patching.WRAPPER_CODE):
        eval_frame.skip_code(code)
    loaded_modules.adopt_wrapper_type(eval_frame.OptimizedModule)
    lazy.set_compiler(_dynamo.disable(compiling.compile_callable))
    _patching.announce(COMPILED_OBJECT)
