"""dask's tokenize, which pickles the objects that it has no rule for."""

import contextlib
import contextvars
import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any

from .. import _core
from .._fingerprint.rules import UnreadableError
from .._fingerprint.torch_rules.modes import draws_at_random
from .._fingerprint.torch_rules.tensors import autograd_and_layout
from .._fingerprint.walks import Scope
from .._pickling.inspection import is_torch_object
from . import keys
from .shared_weights import SharedWeights

_shared_weights: contextvars.ContextVar[SharedWeights] = contextvars.ContextVar("shared weights")


def _details(tensor: Any) -> dict[str, Any]:
    """Return all else that a task can see of a tensor, as dask merges tasks with equal tokens."""
    found = autograd_and_layout(tensor)
    if "grad_fn" in found:
        raise UnreadableError("a task could follow its autograd graph")
    is_dense = "strided" in str(tensor.layout) and not tensor.is_nested
    # Weights that are mapped from one file are views of it, which is no concern of a task's.
    is_view = is_dense and not tensor.requires_grad and tensor.storage_offset()
    return found | ({"offset": tensor.storage_offset()} if is_view else {})


def tokenize(own_tokenize: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
    token = _shared_weights.set(SharedWeights(_details, draws_at_random))
    try:
        return own_tokenize(*args, **kwargs)
    finally:
        _shared_weights.reset(token)


def _is_ours(value: Any) -> bool:
    if "torch" not in sys.modules or hasattr(type(value), "__dask_tokenize__"):
        return False
    if is_torch_object(value):
        return not hasattr(value, "__dask_tokenize__")
    # dask takes a dataclass apart itself, and then comes back with each field.
    is_left = dataclasses.is_dataclass(type(value)) or not keys.may_use_torch(value)
    return not is_left and not hasattr(value, "__dask_tokenize__")


def normalize(own_normalize: Callable[[Any], Any], value: Any, /) -> Any:
    if _is_ours(value):
        # dask has a setting of its own for what to do when there is no stable token.
        with contextlib.suppress(_core.FingerprintError):
            scope = Scope.ANY if is_torch_object(value) else Scope.TORCH
            shared = _shared_weights.get(SharedWeights(_details, draws_at_random))
            if digest := shared.digest(value, scope):
                return "compiled_pickle", digest
    return own_normalize(value)


def register() -> Callable[[], None]:
    """Take the place of dask's rule for any object, and return a function that puts it back."""
    dispatch = sys.modules["dask.tokenize"].normalize_token
    own_normalize = dispatch.dispatch(object)

    def replace(old: object, new: object) -> None:
        # The table also remembers the answer for each class that has been looked up so far.
        for cls, function in list(dispatch._lookup.items()):
            if function is old:
                dispatch.register(cls, new)

    ours = functools.partial(normalize, own_normalize)
    replace(own_normalize, ours)
    return functools.partial(replace, ours, own_normalize)
