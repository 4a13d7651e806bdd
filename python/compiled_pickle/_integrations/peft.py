"""PEFT picks an adapter's keys by the names of its modules. Under portable_state_dicts the keys
lose the wrappers' segment, so the names must too, or it would save an empty adapter."""

from collections.abc import Container
from typing import Any

from .. import _settings
from .._torch.names import ORIGINAL


class _WrapperNames:
    def __init__(self, own: Container[str]) -> None:
        self._own = own

    def __contains__(self, name: str) -> bool:
        return name in self._own or (name == ORIGINAL and _settings.current.portable_state_dicts)


def install(integrations: Any) -> None:
    if hasattr(integrations, "remove_torch_wrapper_names"):  # older versions go by the keys alone
        integrations._TORCH_WRAPPER_NAMES = _WrapperNames(integrations._TORCH_WRAPPER_NAMES)
