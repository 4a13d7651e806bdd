"""PEFT picks an adapter's keys by the names of its modules. Under portable_state_dicts the keys
lose the wrappers' segment, so the names must too, or it would save an empty adapter."""

from .. import _settings
from .._patches import Place
from .._torch.names import ORIGINAL


class WrapperNames:
    def __init__(self, place: Place) -> None:
        self._own = place.get()

    def __contains__(self, name: str) -> bool:
        return name in self._own or (name == ORIGINAL and _settings.current.portable_state_dicts)
