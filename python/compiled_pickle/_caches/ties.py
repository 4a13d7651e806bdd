"""For hashes that take a value apart themselves, and would not see that two parts share weights."""

from typing import Any

from .._fingerprint.walks import Scope
from .._torch.parts import is_tensor_or_module
from .keys import KeyWalk, TensorDetails


class Ties:
    """Serves for one hash, and keeps the tensors that it has met alive until then."""

    def __init__(self, details: TensorDetails) -> None:
        self._details = details
        self._met: dict[int, tuple[int, Any]] = {}

    def digest(self, part: object, scope: Scope = Scope.ANY) -> str | None:
        """The part's fingerprint, followed by the places of what it shares with earlier parts."""
        walk = KeyWalk(scope)
        walk.details, walk.reached = self._details, []
        digest, shared = walk.digest(part), []
        for place, value in enumerate(filter(is_tensor_or_module, walk.reached)):
            if id(value) in self._met:
                shared.append((place, self._met[id(value)][0]))
            else:
                self._met[id(value)] = len(self._met), value
        return f"{digest}{shared}" if digest and shared else digest
