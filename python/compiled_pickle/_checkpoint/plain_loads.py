"""Lets a wrapper load keys that lack `_orig_mod`."""

import contextvars
from collections.abc import Callable
from typing import Any

from .._torch.names import ORIGINAL
from .._torch.state_dicts import is_own_member, is_wrapper

#: True while a state dict with plain keys is being loaded.
loading_plain = contextvars.ContextVar("compiled_pickle.loading_plain", default=False)


def _pass_to_original(wrapper: Any, state: dict[str, Any], prefix: str) -> None:
    """Torch picks each child's keys only after its parent has seen them."""
    keys = [key for key in state if key.startswith(prefix)]
    moved = {
        f"{prefix}{ORIGINAL}.{key[len(prefix) :]}": state.pop(key)
        for key in keys
        if not is_own_member(wrapper, key[len(prefix) :].partition(".")[0])
    }
    state.update(moved)


def load_own_keys(
    load: Callable[..., Any], /, self: Any, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
) -> Any:
    """Wrap the step of loading that each module does for itself."""
    if loading_plain.get() and is_wrapper(self):
        _pass_to_original(self, state_dict, prefix)
    return load(self, state_dict, prefix, *args, **kwargs)
