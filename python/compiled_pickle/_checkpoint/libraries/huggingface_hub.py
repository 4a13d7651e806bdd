"""The `save_pretrained` of the Hub's mixins writes keys that `from_pretrained` loads."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

from .. import pretrained, views


def _construct(model: Any, config: Any) -> Any:
    """Call the model's class as `from_pretrained` would with this config. That cannot be used,
    as it goes on to load the weights."""
    cls: Any = type(model)
    config = config or model._hub_mixin_config
    is_dataclass = dataclasses.is_dataclass(config) and not isinstance(config, type)
    saved = json.loads(json.dumps(dataclasses.asdict(config) if is_dataclass else config or {}))
    parameters = cls._hub_mixin_init_parameters  # the signature that it goes by
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    arguments = {name: value for name, value in saved.items() if takes_any or name in parameters}
    if "config" in parameters and config is not None:
        arguments.setdefault("config", saved)
    for name in arguments.keys() & parameters.keys():
        if (annotation := parameters[name].annotation) is not parameters[name].empty:
            arguments[name] = cls._decode_arg(annotation, arguments[name])
    return cls(**arguments)


def save_pretrained(save: Callable[..., Any], /, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not views.has_wrapper(self):  # the mixin is also for classes that are not modules
        return save(self, *args, **kwargs)
    construct = functools.partial(_construct, self, kwargs.get("config"))
    return pretrained.save(save, self, args, kwargs, construct=construct)
