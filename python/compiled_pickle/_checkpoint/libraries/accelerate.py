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
    """Accelerate compares the keys of a file with the model's, and passes over the others."""
    return pretrained.as_stock_saved(_loading_into.get(None), read(*args, **kwargs))
