"""A dill pickler whose bytes depend on neither the hash seed nor any address."""

import io
import pickle
from collections.abc import Iterable
from typing import Any

from .. import _core
from .._pickling.dill import sorts_globals
from .._torch.names import CLASS_MARKS
from .._torch.storages import reduce_storage
from .digests import fingerprint

#: Attributes that mean nothing outside the process, and what to store for them.
_PER_PROCESS = {"_original_object_hash": 0}  # of transformers' GenerationConfig

_CLASS_CACHES = CLASS_MARKS | {"__slotnames__"}
_SET_REDUCERS: tuple[object, ...] = (set.__reduce__, frozenset.__reduce__)


def _stable_items(items: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    pairs = list(items)
    names = {name for name, _ in pairs if type(name) is str}
    if "__module__" in names:  # a class that is stored by value
        return [pair for pair in pairs if pair[0] not in _CLASS_CACHES]
    if names.isdisjoint(_PER_PROCESS):
        return pairs
    return [(name, _PER_PROCESS.get(name, value)) for name, value in pairs]


def _reduce_set(members: Any) -> tuple[Any, ...]:
    create, _, *rest = members.__reduce__()
    try:
        return create, (sorted(members, key=fingerprint),), *rest
    except _core.FingerprintError as error:
        raise pickle.PicklingError(f"cannot put a set in a stable order: {error}") from error


def dumps(obj: object) -> bytes:
    """Return bytes that `dill.loads` reads, and that are the same in every process."""
    import dill

    class StablePickler(dill.Pickler):
        def __init__(self, file: io.BytesIO) -> None:
            super().__init__(file, protocol=4, byref=False, recurse=True)
            self._texts: dict[tuple[type, str | bytes], str | bytes] = {}

        def save(self, obj: Any, save_persistent_id: bool = True) -> None:
            # Whether two equal strings are one object depends on what has been interned.
            if type(obj) in (str, bytes):
                obj = self._texts.setdefault((type(obj), obj), obj)
            super().save(obj, save_persistent_id)

        def reducer_override(self, obj: Any) -> Any:
            if isinstance(obj, set | frozenset) and type(obj).__reduce__ in _SET_REDUCERS:
                return _reduce_set(obj)
            return reduce_storage(obj) or super().reducer_override(obj)

        def _batch_setitems(self, items: Any, *args: Any, **kwargs: Any) -> None:
            super()._batch_setitems(_stable_items(items), *args, **kwargs)

    file = io.BytesIO()
    token = sorts_globals.set(True)
    try:
        StablePickler(file).dump(obj)
    finally:
        sorts_globals.reset(token)
    return file.getvalue()
