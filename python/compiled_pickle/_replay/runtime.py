"""The functions that a frame's guards call. Stored frames name them, so names must stay."""

import abc
import builtins
import dataclasses
import functools
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch

from .. import _settings
from . import code

# The parts of Dynamo that are written in C++ are loaded with torch itself.
_guards = torch._C._dynamo.guards
_eval_frame = torch._C._dynamo.eval_frame

#: Sets the callback by which Dynamo sees each new frame of this thread, and returns the last.
set_callback = _eval_frame.set_eval_frame
get_callback = _eval_frame.get_eval_frame_callback

TORCH_FOLDER = os.path.join(os.path.dirname(torch.__file__), "")

#: Flags of a class.
IMMUTABLE_TYPE, HEAP_TYPE = 1 << 8, 1 << 9

ATOMS = frozenset(
    (
        *(type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes),
        *(range, torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size),
    )
)


def is_constant(value: Any) -> bool:
    """Whether the value is immutable, is compared by value and can be pickled."""
    if type(value) in (tuple, frozenset):
        return all(map(is_constant, value))
    if type(value) is slice:
        return is_constant((value.start, value.stop, value.step))
    return type(value) in ATOMS


def hide_from_dynamo(function: Any) -> Any:
    """Make Dynamo skip the function's own frame, and go on to see those that it calls."""
    action = _eval_frame._FrameAction
    strategy = _eval_frame._FrameExecStrategy(action.SKIP, action.DEFAULT)
    _eval_frame.set_code_exec_strategy(function.__code__, strategy)
    return function


def obstacle() -> str | None:
    """Return what is in force that keeps every stored frame from running, or None."""
    if not _settings.current.load_kernels:
        return "configure(load_kernels=False) is in force"
    if torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack():
        return "a torch function mode, a dispatch mode or a default device is set"
    if (
        torch._C._functorch.peek_interpreter_stack() is not None
        or torch.autograd.forward_ad._current_level >= 0
    ):
        return "it is called under a transform of torch.func, or forward-mode AD"
    if torch._C._is_tracing() or torch.fx._symbolic_trace.is_fx_symbolic_tracing():
        return "it is being traced"
    if torch.compiler.is_exporting():
        return "it is being exported"
    dynamo: Any = sys.modules.get("torch._dynamo.eval_frame")
    if (stance := getattr(dynamo, "_stance", None)) is None:  # it may be only half imported
        return None
    if stance.stance not in ("default", "fail_on_recompile") or stance.backend:
        return "torch.compiler.set_stance has changed what torch.compile does"
    if dynamo.config.disable or dynamo.config.compiled_autograd:
        return "Dynamo is disabled, or compiles autograd"
    return None


def is_switched_off() -> bool:
    """Whether a variable makes torch.compile do nothing."""
    return "1" in (os.environ.get("TORCHDYNAMO_DISABLE"), os.environ.get("TORCH_COMPILE_DISABLE"))


def importable(module: str) -> str:
    """Return a module's name as other processes know it. A spawned worker renames its script."""
    return "__main__" if module == "__mp_main__" else module


def name_of(value: Any) -> str:
    """Return the name of a class, or of something that native code defines."""
    if isinstance(value, type):
        return f"{importable(value.__module__)}.{value.__qualname__} as {value.__name__}"
    if isinstance(value, ModuleType):
        return importable(value.__name__)
    if isinstance(value, BuiltinFunctionType):
        return f"{value.__module__}.{value.__qualname__}"
    return f"{name_of(type(value))}: {re.sub(r' at 0x[0-9a-f]+', '', repr(value))}"


def is_torchs(function: Any) -> bool:
    return function.__code__.co_filename.startswith(TORCH_FOLDER)


def tensor_kind(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Return what Dynamo's guard on a tensor compares, apart from its type, sizes and strides."""
    keys = torch._C._dispatch_keys(tensor) | torch._C._dispatch_tls_local_include_set()
    keys -= torch._C._dispatch_tls_local_exclude_set()
    return tensor.dtype, tensor.device, tensor.requires_grad, keys.raw_repr()


def _fits(found: Sequence[int], wanted: Sequence[int | None]) -> bool:
    return len(found) == len(wanted) and all(
        size is None or size == other for other, size in zip(found, wanted, strict=True)
    )


def tensor_misfit(tensor: Any, wanted: tuple[Any, ...]) -> str | None:
    """Say how a tensor differs from the traced one. A size or stride of None is dynamic."""
    is_parameter, kind, sizes, strides = wanted
    if type(tensor) is not (torch.nn.Parameter if is_parameter else torch.Tensor):
        return f"is a {type(tensor).__name__}"
    here = tensor_kind(tensor)
    for name, found, saved in zip(("dtype", "device", "requires_grad"), here, kind, strict=False):
        if found != saved:
            return f"has {name} {found}, and had {saved}"
    if here != kind:
        return (
            "has other dispatch keys, as when it is made on the other side of inference_mode, "
            "is used under autocast or has another layout"
        )
    if not _fits(tensor.shape, sizes):
        return f"has the shape {tuple(tensor.shape)}, and had {sizes}"
    if not _fits(tensor.stride(), strides):
        return f"has the strides {tensor.stride()}, and had {strides}"
    return None


def _are_tensors(wanted: tuple[tuple[Any, ...], ...], tensors: tuple[Any, ...]) -> Any:
    """If the tensors fit, return torch's quicker guard, which can only be made from tensors."""
    if any(map(tensor_misfit, tensors, wanted)):
        return False
    check = _guards.TensorGuards(
        *tensors,
        dynamic_dims_sizes=[list(each[2]) for each in wanted],
        dynamic_dims_strides=[list(each[3]) for each in wanted],
    ).check
    return lambda found: check(*found)


def global_state(saved: str) -> Any:
    """Return torch's guard on grad mode, autocast, the default dtype, the thread count and more."""
    state = _guards.GlobalStateGuard()
    state.__setstate__(saved)
    return state


def _has_global_state(saved: str, _: object) -> Any:
    check = global_state(saved).check
    return check() and (lambda _: check())


def _span(tensor: torch.Tensor) -> range:
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def _have_own_memory(written: int, tensors: tuple[torch.Tensor, ...]) -> bool:
    """Whether each of the first tensors is alone in its memory. Dynamo does not check that. Two
    storages can hold the same bytes, as after `from_numpy`."""
    spans = sorted((s.start, s.stop, at < written) for at, s in enumerate(map(_span, tensors)) if s)
    end = written_end = 0
    for start, stop, is_written in spans:
        if start < (end if is_written else written_end):
            return False
        end = max(end, stop)
        written_end = max(written_end, stop) if is_written else written_end
    return True


#: What Dynamo's guards on shapes may name.
SHAPE_NAMES = {"math": math, "torch": torch, "inf": math.inf, "__math_isnan": math.isnan}
SHAPE_NAMES |= {each.__name__: each for each in (abs, max, min, round, int, float, pow, len, type)}


def shape_test(names: Sequence[str], conditions: Sequence[str]) -> Callable[..., Any]:
    joined = " and ".join(f"({condition})" for condition in conditions)
    scope = {**SHAPE_NAMES, "___as_tensor": torch._as_tensor_fullprec}
    return eval(f"lambda {', '.join(names)}: bool({joined})", scope)


def _have_shapes(names: Sequence[str], conditions: Sequence[str], values: tuple[Any, ...]) -> Any:
    test = shape_test(names, conditions)
    return test(*values) and (lambda found: test(*found))


def answer(result: Any) -> str:
    """Return a call's result as text to compare. Where a module is installed does not count."""
    return "a module" if isinstance(result, ModuleSpec) else repr(result)


def _returns(arguments: tuple[Any, ...], named: dict[str, Any], text: str, function: Any) -> bool:
    return answer(function(*arguments, **named)) == text


def ask_builtin(name: str, arguments: tuple[Any, ...]) -> str:
    return repr(getattr(builtins, name)(*arguments))


def subclasses(abstract: int, classes: Sequence[type]) -> tuple[bool, ...]:
    """Return which classes are subclasses of each of the first few."""
    return tuple(issubclass(kind, base) for base in classes[:abstract] for kind in classes)


def _are_subclasses(abstract: int, wanted: tuple[bool, ...], classes: tuple[type, ...]) -> Any:
    if subclasses(abstract, classes) != wanted:
        return False
    passed = abc.get_cache_token(), classes  # the token changes with any call of `register`
    return lambda now: (
        (abc.get_cache_token(), now) == passed or _are_subclasses(abstract, wanted, now)
    )


def _remaining(iterator: Any) -> tuple[Any, ...]:
    """Return what an iterator over a tuple has yet to yield, without advancing it."""
    _, (members,), *position = iterator.__reduce__()
    return members[position[0] :] if position else members


def _keys(mapping: Any) -> tuple[Any, ...]:
    """Return the keys in their order, without running the code of a subclass."""
    native: Any = next(base for base in type(mapping).__mro__ if not base.__flags__ & HEAP_TYPE)
    return tuple(native.__iter__(mapping))


#: Each takes the arguments that its step holds, and then a slot's value. A test that passes may
#: return a quicker test of the same thing, which takes its place.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "is_named": lambda name, value: name_of(value) == name,
    "is_torchs": is_torchs,
    "has_digest": lambda digest, value: code.digest(value) == digest,
    "are_tensors": _are_tensors,
    "has_global_state": _has_global_state,
    "have_own_memory": _have_own_memory,
    "have_shapes": _have_shapes,
    "returns": _returns,
    "answers": lambda name, text, arguments: ask_builtin(name, arguments) == text,
    "is_spelt": lambda spelling, value: code.spelling(value) == spelling,
    "are_subclasses": _are_subclasses,
    "contains": lambda member, is_wanted, members: (member in members) == is_wanted,
    "is_not_none": lambda value: value is not None,
    "keys": _keys,
    "values": lambda mapping: tuple(mapping[key] for key in _keys(mapping)),
    "tuple": tuple,
    "frozenset": frozenset,
    "call": lambda function: function(),
    "fields": dataclasses.fields,
    "as_tensor": torch.as_tensor,
    "as_full_tensor": lambda value: torch._as_tensor_fullprec(value),
    "remaining": _remaining,
}


def bound_function(name: str, arguments: tuple[Any, ...]) -> Callable[[Any], Any]:
    return functools.partial(FUNCTIONS[name], *arguments) if arguments else FUNCTIONS[name]
