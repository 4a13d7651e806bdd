"""configure(portable_state_dicts=True): every module's state dict has plain keys."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _patching, _settings
from .._torch.state_dicts import wrapped_name
from .plain_loads import loading_plain
from .state_dicts import is_saving, load_plain, save_plain


def state_dict(save: Callable[..., Any], /, self: Any, *args: Any, **kwargs: Any) -> Any:
    collect = functools.partial(save, self, *args, **kwargs)
    if not _settings.current.portable_state_dicts or is_saving.get():
        return collect()
    return save_plain(self, args[1] if len(args) > 1 else kwargs.get("prefix", ""), collect)


def applies_to_load() -> bool:
    """Whether the load in progress is to take keys with or without the prefix."""
    is_wanted = _settings.current.portable_state_dicts or loading_plain.get()
    return is_wanted and _patching.is_on("portable_state_dicts")


def load_state_dict(
    load: Callable[..., Any], /, self: Any, state_dict: Any, *args: Any, **kwargs: Any
) -> Any:
    # A class's own load_state_dict may call this again, for itself or for a child.
    return load_plain(self, state_dict, False, lambda plain: load(self, plain, *args, **kwargs))


def qualified_names(
    get_names: Callable[..., Any], /, model: Any, name: str, *args: Any, **kwargs: Any
) -> Any:
    if _settings.current.portable_state_dicts:
        name = wrapped_name(model, name)
    return get_names(model, name, *args, **kwargs)
