"""diffusers' `save_pretrained` writes keys that `from_pretrained` loads."""

from collections.abc import Callable
from typing import Any

from .. import pretrained


def save_pretrained(save: Callable[..., Any], /, self: Any, *args: Any, **kwargs: Any) -> Any:
    def construct() -> Any:
        return type(self).from_config(dict(self.config))

    return pretrained.save(save, self, args, kwargs, construct=construct)
