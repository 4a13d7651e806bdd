"""joblib's hashes and workers."""

import functools
import os
from typing import Any

from .._compiled import is_torch_object
from .._fingerprint.digests import fingerprint
from .._settings import ENVIRONMENT_VARIABLE


def hash_by_fingerprint(hashing: Any) -> None:
    """For joblib.hash, and so joblib.Memory's arguments. A tensor's pickle holds its address."""
    own_save = hashing.Hasher.save

    @functools.wraps(own_save)
    def save(self: Any, obj: Any) -> None:
        own_save(self, f"compiled_pickle:{fingerprint(obj)}" if is_torch_object(obj) else obj)

    hashing.Hasher.save = save


def renew_workers(backends: Any) -> None:
    """joblib reuses its workers for as long as the variables that it sets for them are the same."""
    prepare = backends.LokyBackend._prepare_worker_env

    @functools.wraps(prepare)
    def prepare_with_settings(*args: Any, **kwargs: Any) -> dict[str, str]:
        variables = prepare(*args, **kwargs)
        if settings := os.environ.get(ENVIRONMENT_VARIABLE):
            variables[ENVIRONMENT_VARIABLE] = settings
        return variables

    backends.LokyBackend._prepare_worker_env = prepare_with_settings
