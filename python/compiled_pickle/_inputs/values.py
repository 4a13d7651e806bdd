"""The digest of a value that a run has found outside its transform, such as by its name."""

from collections.abc import Callable

from .._fingerprint.digests import fingerprint

#: `_caches/keys.py` replaces it with one that counts a lazily loaded model as a cache's key does.
digester: Callable[[object], str] = fingerprint


def value_digest(value: object) -> str:
    return digester(value)
