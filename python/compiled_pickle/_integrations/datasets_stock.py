"""What Datasets' own hash sees of a value, as it would be without this package."""

import pickle
import warnings
from types import FunctionType, SimpleNamespace
from typing import Any

import xxhash
from datasets.utils._dill import Pickler

from .. import _core
from .._fingerprint.patched import wrapped_by
from .._fingerprint.rules import dict_of, restore
from .._torch.names import holds_marks, wrapped_once
from .._torch.parts import is_module


def _holds_compiled(value: Any, seen: set[int]) -> bool:
    """dill takes in the globals of each function in a closure, and fails on Dynamo's."""
    if _core.recognise(value):
        return not is_module(value)
    if type(value) is not FunctionType or id(value) in seen:
        return False
    seen.add(id(value))
    return any(_holds_compiled(each, seen) for each in wrapped_by(value))


class _StockPickler(Pickler):
    def save(self, obj: Any, *args: Any, **kwargs: Any) -> None:
        # Datasets takes off one wrapper. What is left is stable only because of our patches.
        inner = wrapped_once(obj)
        if _holds_compiled(inner, set()) or holds_marks(obj):
            raise pickle.PicklingError("Datasets' own hash of this would hold Dynamo's state")
        has_own_state = type(getattr(type(obj), "__getstate__", None)) is FunctionType
        attributes = dict_of(obj) if has_own_state else {}
        before = dict(attributes)
        try:
            super().save(obj, *args, **kwargs)
        finally:
            restore(attributes, before)


def stock_hash(value: object) -> str:
    """Raises an error if Datasets alone may have no stable hash for the value."""
    hasher = xxhash.xxh3_128()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _StockPickler(SimpleNamespace(write=hasher.update), recurse=True).dump(value)
    return hasher.hexdigest()
