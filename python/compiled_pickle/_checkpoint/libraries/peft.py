"""PEFT picks an adapter's keys by the names of its modules, so the two must agree on wrappers."""

import copy
import re
from collections.abc import Callable
from typing import Any

from ... import _patching, _settings
from ..._core import plain_key
from ..._patching import Target
from ..._torch import state_dicts
from ..._torch.names import ORIGINAL
from .. import pretrained, views

_PREFIX = "base_model.model."  # of a stored adapter's keys, even if its model is no PeftModel
_WRAPPER_PATTERN = re.compile(rf"(?<!\w){ORIGINAL}\\?\.")


class WrapperNames:
    """PEFT's set of wrapper segments, which includes `_orig_mod` under portable_state_dicts. PEFT
    then strips it from names as we do from keys. Otherwise it would save an empty adapter."""

    def __init__(self, target: Target) -> None:
        self._own = target.get()

    def __contains__(self, name: str) -> bool:
        return name in self._own or (name == ORIGINAL and _settings.current.portable_state_dicts)


def _plain(name: Any) -> Any:
    return _WRAPPER_PATTERN.sub("", name) if isinstance(name, str) else name


def _either_name(value: Any) -> Any:
    """Make a pattern, or a collection of names, match with and without the wrappers."""
    if isinstance(value, str):
        return _WRAPPER_PATTERN.sub(lambda found: f"(?:{found[0]})?", value)
    if type(value) is dict:
        return {
            **value,
            **{_plain(name): v for name, v in value.items() if _plain(name) not in value},
        }
    if type(value) in (list, set, tuple):
        return type(value)([*value, *(_plain(name) for name in value if _plain(name) not in value)])
    return value


def _with_both_names(config: Any) -> Any:
    """Return a config whose targets match with and without wrappers. `"all-linear"`, for one, is
    stored as the targets' full names."""
    changes = {
        name: either
        for name, value in vars(config).items()
        if re.search("modules|pattern|target|token_indices", name)
        and (either := _either_name(value)) is not value
        and either != value
    }
    if changes:
        config = copy.copy(config)
        vars(config).update(changes)
    return config


def adapt_configs(view: Any, model: Any) -> None:
    """Give a view of the model the configs that are to be saved with its adapters."""
    for module in views.copies_in(view, model):
        if type(configs := vars(module).get("peft_config")) is dict:
            adapted = {name: _with_both_names(config) for name, config in configs.items()}
            if any(adapted[name] is not config for name, config in configs.items()):
                vars(module)["peft_config"] = adapted


def save_pretrained(save: Callable[..., Any], /, self: Any, *args: Any, **kwargs: Any) -> Any:
    return pretrained.save(save, self, args, kwargs, adapt_view=adapt_configs)


def with_wrapper_keys(model: Any, state: Any) -> Any:
    """Return stored weights or a stored adapter, with `_orig_mod` where `model` has wrappers."""
    model = views.peeled(model)
    if not views.has_wrapper(model):
        return state
    implied = "" if "base_model" in state_dicts.children_of(model) else _PREFIX

    def rename(key: str) -> str:
        prefix = implied if key.startswith(implied) else ""
        return prefix + state_dicts.own_key(model, key.removeprefix(prefix))

    return pretrained.with_keys(state, rename)


def set_state_dict(
    load: Callable[..., Any], /, model: Any, peft_model_state_dict: Any, *args: Any, **kwargs: Any
) -> Any:
    if not pretrained.is_portable():
        peft_model_state_dict = with_wrapper_keys(model, peft_model_state_dict)
    return load(model, peft_model_state_dict, *args, **kwargs)


def hotswap(
    swap: Callable[..., Any],
    /,
    model: Any,
    state_dict: Any,
    adapter_name: str,
    config: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Swap an adapter into a view of the model. PEFT expects a model's keys to show its
    wrappers."""
    if views.has_wrapper(model) and (
        pretrained.is_portable() or _patching.is_on(pretrained.FEATURE)
    ):
        wrapped = state_dicts.originals(model)
        state_dict = pretrained.with_keys(state_dict, lambda key: plain_key(key, wrapped))
        model, config = views.without_wrappers(model), _with_both_names(config)
    return swap(model, state_dict, adapter_name, config, *args, **kwargs)
