"""configure(portable_state_dicts=True): every module's state dict has plain keys."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _settings
from .._torch.state_dicts import wrapped_name
from .state_dicts import is_saving, save_plain


def state_dict(save: Callable[..., Any], /, self: Any, *args: Any, **kwargs: Any) -> Any:
    collect = functools.partial(save, self, *args, **kwargs)
    if not _settings.current.portable_state_dicts or is_saving.get():
        return collect()
    return save_plain(self, args[1] if len(args) > 1 else kwargs.get("prefix", ""), collect)


def qualified_names(
    get_names: Callable[..., Any], /, model: Any, name: str, *args: Any, **kwargs: Any
) -> Any:
    if _settings.current.portable_state_dicts:
        name = wrapped_name(model, name)
    return get_names(model, name, *args, **kwargs)
