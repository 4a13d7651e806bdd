"""The digest that a cache is keyed on: a fingerprint, less the state that its own runs filled."""

import secrets
from collections.abc import Callable
from typing import Any

from .. import _core
from .._fingerprint import process_state, walks
from .._fingerprint.paths import root_name
from .._fingerprint.plans import Plan
from .._fingerprint.rules import Method
from .._fingerprint.unreadable import is_refusal
from .._fingerprint.walks import Scope
from .._torch.rules.tensors import is_tensor_class
from .lazy_state import UnfillingWalk

#: Gives what counts of a tensor beyond its values.
TensorDetails = Callable[[Any], dict[str, Any]]


class KeyWalk(UnfillingWalk):
    #: Set for joblib and dask, whose own keys read no globals.
    details: TensorDetails | None = None

    def passes_tallies_of(self, holder: object) -> bool:
        return self.details is not None or super().passes_tallies_of(holder)

    def reads_whole(self, state: object) -> bool:
        return self.details is None or not process_state.differs_by_process(state)

    def plan_for(self, cls: type) -> Plan:
        plan, details = super().plan_for(cls), self.details
        if details is None or not is_tensor_class(cls) or plan.method == Method.STATE:
            return plan
        own = plan.extra or (lambda tensor, walk: {})
        return plan._replace(extra=lambda tensor, walk: own(tensor, walk) | details(tensor))

    def digest(self, value: object) -> str | None:
        """None if the value is out of the walk's scope. Raises FingerprintError."""
        digest = self.fingerprint(value)
        absent = self.absent_weights or (self.met_meta and not self.met_offloaded and _ON_META)
        if digest is not None and absent:
            raise _core.FingerprintError(f"cannot fingerprint {root_name(value)}: {absent}")
        return digest


_ON_META = "it holds tensors on the meta device, whose values are somewhere else"


def may_use_torch(value: object) -> bool:
    try:
        return walks.uses_torch(value)
    except Exception as error:  # the walk meets it again, and knows whether it matters
        is_refusal(error, False)
        return True


def key_of(value: object, scope: Scope = Scope.TORCH) -> str | None:
    """For a value that is hashed on its own. None if it is out of scope."""
    if scope == Scope.TORCH and not may_use_torch(value):
        return None
    return KeyWalk(scope).digest(value)


def random_key() -> str:
    """One that no entry has, and that takes nothing from the program's random generators."""
    return secrets.token_hex(16)
