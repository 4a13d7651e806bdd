"""joblib.hash, and so joblib.Memory's arguments. A tensor's pickle holds its address."""

import functools
from typing import Any

from .._compiled import is_torch_object
from .._fingerprint.digests import fingerprint


def install(hashing: Any) -> None:
    own_save = hashing.Hasher.save

    @functools.wraps(own_save)
    def save(self: Any, obj: Any) -> None:
        own_save(self, f"compiled_pickle:{fingerprint(obj)}" if is_torch_object(obj) else obj)

    hashing.Hasher.save = save
