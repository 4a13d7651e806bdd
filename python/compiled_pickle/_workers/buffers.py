"""The two kinds of object whose memory can be shared: CPU storages and NumPy arrays."""

import sys
from collections.abc import Iterable
from typing import Any

from .._fingerprint import walks
from .._torch.storages import memory_classes
from . import memory
from .spans import Span


def array_class() -> Any:
    return getattr(sys.modules.get("numpy"), "ndarray", None)


def is_array(value: object) -> bool:
    return type(value) is array_class()


def is_plain_array(array: Any) -> bool:
    """Whether sharing the array's bytes equals pickling it, which would swap a foreign order."""
    return array.size > 0 and array.dtype.isnative and not array.dtype.hasobject


def is_contiguous(buffer: Any) -> bool:
    return not is_array(buffer) or buffer.flags.forc


def span_of(buffer: Any) -> Span:
    if not is_array(buffer):
        return Span(buffer.data_ptr(), buffer.data_ptr() + buffer.nbytes())
    first = buffer.__array_interface__["data"][0]
    steps = [(count - 1) * step for count, step in zip(buffer.shape, buffer.strides, strict=True)]
    before, after = sum(s for s in steps if s < 0), sum(s for s in steps if s > 0)
    return Span(first + before, first + after + buffer.itemsize)


def held_by(value: object) -> tuple[bool, list[Any]]:
    """Return whether a value uses PyTorch, and every buffer that it or its code leads to."""
    ndarray = array_class()
    uses_torch, owners = walks.survey(value, (*memory_classes(), *filter(None, [ndarray])))
    held = []
    for owner in owners:
        if ndarray is not None and issubclass(type(owner), ndarray):
            array = owner if is_array(owner) else ndarray.view(owner, ndarray)
            if is_plain_array(array):
                held.append(array)
        elif (storage := memory.storage_of(owner)) is not None:
            held.append(storage)
    return uses_torch, held


def checksum(found: Iterable[Any]) -> int:
    import xxhash  # Datasets needs it

    hasher = xxhash.xxh3_64()
    for buffer in found:
        hasher.update(span_of(buffer).memory())
    return hasher.intdigest()
