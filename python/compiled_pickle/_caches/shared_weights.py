"""For hashes that take a value apart themselves, and would not see that two parts share weights."""

from collections.abc import Callable
from typing import Any

from .._fingerprint.walks import Scope
from .._torch.parts import is_tensor_or_module
from .state.readings import KeyWalk, TensorDetails, View


class SharedWeights:
    """Digests the parts of one value, and keeps their tensors alive so that ids stay unique."""

    def __init__(
        self, details: TensorDetails, is_unique: Callable[[Any], bool] = lambda value: False
    ) -> None:
        """A part gets no digest if it holds a value that `is_unique`."""
        self._details, self._is_unique = details, is_unique
        self._met: dict[int, tuple[int, Any]] = {}

    def digest(self, part: object, scope: Scope = Scope.ANY) -> str | None:
        """The part's fingerprint, followed by the places of what it shares with earlier parts."""
        walk = KeyWalk(View(self._details, follows_loads=False), scope)
        reached: list[Any] = []
        walk.reached = reached
        digest, shared = walk.digest(part), []
        if any(map(self._is_unique, reached)):
            return None
        for place, value in enumerate(filter(is_tensor_or_module, reached)):
            if id(value) in self._met:
                shared.append((place, self._met[id(value)][0]))
            else:
                self._met[id(value)] = len(self._met), value
        return f"{digest}{shared}" if digest and shared else digest
