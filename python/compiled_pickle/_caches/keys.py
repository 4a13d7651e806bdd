"""The digest that a cache is keyed on, for a value that is hashed on its own."""

import secrets

from .._fingerprint import walks
from .._fingerprint.unreadable import is_refusal
from .._fingerprint.walks import Scope
from .._inputs import values
from .state.readings import KeyWalk, View


def may_use_torch(value: object) -> bool:
    try:
        return walks.uses_torch(value)
    except Exception as error:  # the walk meets it again, and knows whether it matters
        is_refusal(error, False)
        return True


def key_of(value: object, scope: Scope = Scope.TORCH) -> str | None:
    """Return the value's digest, or None if it is out of scope."""
    if scope == Scope.TORCH and not may_use_torch(value):
        return None
    return KeyWalk(View(), scope).digest(value)


def random_key(length: int = 32) -> str:
    """Return an unused key, without drawing from the program's random generators."""
    return secrets.token_hex(length // 2)


values.digester = lambda value: str(key_of(value, Scope.ANY))
