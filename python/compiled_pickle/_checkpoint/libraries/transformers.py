"""transformers' `save_pretrained` writes plain keys, and its loaders read them back."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..._torch.names import ORIGINAL
from .. import pretrained, views
from . import peft


def save_pretrained(save: Callable[..., Any], /, self: Any, *args: Any, **kwargs: Any) -> Any:
    def construct() -> Any:
        return type(self)(copy.deepcopy(self.config))

    return pretrained.save(
        save, self, args, kwargs, construct=construct, adapt_view=peft.adapt_configs
    )


def load_weights(
    load: Callable[..., Any], /, model: Any, state_dict: Any, *args: Any, **kwargs: Any
) -> Any:
    """Rename the keys for `from_pretrained` and `load_adapter`, which bypass `load_state_dict`."""
    if not pretrained.is_portable():
        state_dict = peft.with_wrapper_keys(model, state_dict)
    return load(model, state_dict, *args, **kwargs)


def load_shards(
    load: Callable[..., Any], /, model: Any, folder: Any, *args: Any, **kwargs: Any
) -> Any:
    """Load plain shards into a view, since the index is first compared with the model's keys."""
    if views.has_wrapper(model) and pretrained.is_model(model):
        indexes = Path(folder).glob("*.index.json")
        if not any(f"{ORIGINAL}.".encode() in index.read_bytes() for index in indexes):
            model = views.without_wrappers(model)
    return load(model, folder, *args, **kwargs)
