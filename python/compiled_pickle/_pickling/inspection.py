"""is_compiled(), compile_args() and unwrap()."""

import copy
from collections.abc import Iterator
from types import MethodType
from typing import Any, NamedTuple

from .. import _core
from .._torch import parts
from . import eager


class Part(NamedTuple):
    depth: int
    record: _core.Record
    original: Any


def compiled_parts(obj: object) -> Iterator[Part]:
    """Yield everything compiled that calling `obj` leads to, outer first."""
    for depth, value in parts.reached_from(obj):
        if (found := _core.recognise(value)) and found[0].kind == "compile":
            yield Part(depth, *found)


def is_compiled(obj: object) -> bool:
    """Whether `obj` came from `torch.compile`, or is a method, partial, decorator or module over
    something that did. A loaded copy is compiled even before its first call."""
    return any(True for _ in compiled_parts(obj))


def compile_args(obj: object) -> dict[str, Any]:
    """Return a new dict of the non-default arguments that were given to `torch.compile`.

    Raises:
        ValueError: `obj` is not compiled, or only its parts are and with different arguments.
    """
    found = list(compiled_parts(obj))
    if not found:
        raise ValueError(f"this {type(obj).__name__} is not compiled")
    outermost = [part for part in found if part.depth == found[0].depth]
    own = [part for part in outermost if getattr(part.original, "__self__", None) is obj]
    first, *others = (part.record.arguments for part in own or outermost)
    if any(arguments != first for arguments in others):
        raise ValueError(
            f"the parts of this {type(obj).__name__} were compiled with different arguments; "
            "ask for those of one part"
        )
    return first


def unwrap(obj: Any) -> Any:
    """Return `obj` without its compilation, sharing its weights. `obj` is left as it was.

    Only what leads to something compiled is copied, so `unwrap(torch.compile(model)) is model`.
    """
    values: dict[int, Any] = {id(obj): obj}
    holders: dict[int, list[int]] = {}
    pending, to_copy = [obj], []
    while pending:
        value = pending.pop()
        if _core.recognise(value) or parts.compiled_methods(value):
            to_copy.append(id(value))
        for part in eager.held_by(value, is_root=value is obj):
            holders.setdefault(id(part), []).append(id(value))
            if id(part) not in values:
                values[id(part)] = part
                pending.append(part)
    # deepcopy leaves alone what its memo holds already, and this key makes its copies eager.
    memo: dict[Any, Any] = {**values, _core.Record: True}
    copied = []
    while to_copy:
        key = to_copy.pop()
        if key in memo:
            copied.append(memo.pop(key))
            to_copy += holders.get(key, ())
    for value in copied:
        # deepcopy would give a method a new owner, but the same function.
        if isinstance(value, MethodType) and parts.wraps_compiled(value.__func__):
            memo[id(value)] = MethodType(*copy.deepcopy((value.__func__, value.__self__), memo))
    twin = copy.deepcopy(obj, memo)
    for value in copied:
        eager.finish_copy(memo.get(id(value)))
    return twin


def is_torch_object(obj: object) -> bool:
    """Whether `obj` is a tensor, a module or a compiled function, which other caches hash
    wrongly."""
    return parts.is_tensor_or_module(obj) or parts.wraps_compiled(obj)
