"""Accelerate's loader reads plain keys into a model that has compiled parts."""

import contextvars
from collections.abc import Callable
from typing import Any

from .. import pretrained

_loading_into: contextvars.ContextVar[Any] = contextvars.ContextVar("compiled_pickle.loading_into")


def load_checkpoint(load: Callable[..., Any], /, model: Any, *args: Any, **kwargs: Any) -> Any:
    token = _loading_into.set(None if pretrained.is_portable() else model)
    try:
        return load(model, *args, **kwargs)
    finally:
        _loading_into.reset(token)


def read_checkpoint(read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Give a file's keys the wrappers of the model being loaded, or Accelerate would skip them."""
    return pretrained.with_wrapper_keys(_loading_into.get(None), read(*args, **kwargs))
