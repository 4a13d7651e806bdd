"""The patch on `nn.Module.load_state_dict`. A target is patched once, so features share it."""

from collections.abc import Callable
from typing import Any

from .. import _patches
from .._torch.state_dicts import loading_plain
from . import dropped_keys, portable, pretrained


def load_state_dict(
    load: Callable[..., Any], /, self: Any, state_dict: Any, *args: Any, **kwargs: Any
) -> Any:
    if portable.applies_to_load():
        return portable.load_state_dict(load, self, state_dict, *args, **kwargs)
    if not loading_plain.get():
        state_dict = pretrained.as_stock_saved(self, state_dict)
    result = load(self, state_dict, *args, **kwargs)
    if _patches.is_on(dropped_keys.FEATURE):
        dropped_keys.warn_of(result, stacklevel=3)
    return result
