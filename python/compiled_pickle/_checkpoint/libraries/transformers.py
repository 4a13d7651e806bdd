"""transformers' `save_pretrained` writes plain keys, and its loaders read them back."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..._torch.names import ORIGINAL
from .. import pretrained, views
from . import peft


def save_pretrained(save: Callable[..., Any], /, self: Any, *args: Any, **kwargs: Any) -> Any:
    prepared = pretrained.for_saving(self, lambda: type(self)(copy.deepcopy(self.config)))
    peft.adapt_configs(prepared[0], self)
    return pretrained.save(save, prepared, args, kwargs)


def load_weights(
    load: Callable[..., Any], /, model: Any, state_dict: Any, *args: Any, **kwargs: Any
) -> Any:
    """`from_pretrained` and `load_adapter` come here, and not to `load_state_dict`."""
    if not pretrained.is_portable():
        state_dict = peft.as_stock_saved(model, state_dict)
    return load(model, state_dict, *args, **kwargs)


def load_shards(
    load: Callable[..., Any], /, model: Any, folder: Any, *args: Any, **kwargs: Any
) -> Any:
    """It compares the index with the model's keys before it loads anything."""
    if views.has_wrapper(model) and pretrained.is_model(model):
        indexes = Path(folder).glob("*.index.json")
        if not any(f"{ORIGINAL}.".encode() in index.read_bytes() for index in indexes):
            model = views.without_wrappers(model)
    return load(model, folder, *args, **kwargs)
