"""The patch on `nn.Module.load_state_dict`. A target is patched once, so features share it."""

from collections.abc import Callable
from typing import Any

from .. import _patching
from . import dropped_keys, portable, pretrained
from .plain_loads import loading_plain


def load_state_dict(
    load: Callable[..., Any], /, self: Any, state_dict: Any, *args: Any, **kwargs: Any
) -> Any:
    if portable.applies_to_load():
        return portable.load_state_dict(load, self, state_dict, *args, **kwargs)
    if not loading_plain.get():
        state_dict = pretrained.as_stock_saved(self, state_dict)
    result = load(self, state_dict, *args, **kwargs)
    if _patching.is_on(dropped_keys.FEATURE):
        dropped_keys.warn_of(result, stacklevel=3)
    return result
