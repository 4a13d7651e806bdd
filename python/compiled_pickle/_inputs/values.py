"""The digest of a value that a run has found outside its transform, such as by its name."""

from collections.abc import Callable

from .._fingerprint.digests import fingerprint

#: `_caches/keys.py` replaces this with a function that knows about lazily loaded models.
digester: Callable[[object], str] = fingerprint


def value_digest(value: object) -> str:
    return digester(value)
