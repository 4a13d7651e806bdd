"""Gives Datasets our fingerprint for the values that use PyTorch."""

import functools
import warnings
from typing import Any

from .. import _core, _settings
from .._fingerprint.scopes import Scope
from .._torch.parts import innermost
from . import datasets_misses


def _fingerprint(value: object) -> str | None:
    """None if Datasets' own hash is to be kept."""
    mode = _settings.current.datasets
    if mode == "off":
        return None
    try:
        return _core.fingerprint(value, True, Scope.CODE if mode == "all" else Scope.TORCH)
    except _core.FingerprintError as error:
        # Datasets catches this and says only that it used a random hash.
        warnings.warn(f"Datasets cannot cache this: {error}", stacklevel=2)
        raise


def install(datasets: Any) -> None:
    if not hasattr(datasets, "DatasetDict"):  # many projects have a module of this name
        return
    hasher = datasets.fingerprint.Hasher
    own_hash, own_update = hasher.hash.__func__, hasher.update

    @functools.wraps(own_hash)
    def hash(cls: type, value: Any) -> str:
        return _fingerprint(value) or own_hash(cls, value)

    @functools.wraps(own_update)
    def update(self: Any, value: Any) -> None:
        # Datasets adds the value's type, which differs between a wrapper and its original.
        if _settings.current.datasets != "off" and _core.recognise(value):
            self.m.update(f"=={type(innermost(value))}=={self.hash(value)}".encode())
        else:
            own_update(self, value)

    hasher.hash, hasher.update = classmethod(hash), update
    datasets_misses.install(datasets)
