"""The two kinds of object whose memory can be shared: CPU storages and NumPy arrays."""

import sys
from collections.abc import Iterable
from typing import Any

from .._fingerprint import walks
from .._torch.storages import load_typed, memory_classes
from .spans import Span


def storage_of(value: Any) -> Any:
    """Return the untyped CPU storage of a tensor or storage, or None if it has no such memory.
    No `__torch_function__` runs."""
    torch = sys.modules["torch"]
    try:
        if type(value) is torch.storage.TypedStorage:
            value = value._untyped_storage  # its public accessors warn that the class is deprecated
        elif issubclass(type(value), torch.Tensor):
            with torch._C.DisableTorchFunction():
                value = torch.Tensor.untyped_storage(value)
        is_plain = type(value) is torch.UntypedStorage and value.device.type == "cpu"
        return value if is_plain and value.data_ptr() and value.nbytes() else None
    except RuntimeError:  # sparse tensors and wrapper subclasses have no storage of their own
        return None


def identity_of(storage: Any) -> int:
    """Identify a storage. Before torch 2.2, each access to one gives a new Python object."""
    return storage._cdata


def storage_over(memory: memoryview) -> Any:
    """Return a storage that borrows `memory` and keeps it alive. It cannot be resized."""
    import torch

    return torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()


#: Rebuilds a tensor of a newer dtype, such as float8, from torch 2.1 on.
NEWER_REBUILDER = ("torch._utils", "_rebuild_tensor_v3")


def rebuild_newer(storage: Any, *args: Any) -> Any:
    """Call `NEWER_REBUILDER` with a typed storage. `Tensor.__reduce_ex__` gives it untyped."""
    import torch

    if type(storage) is torch.UntypedStorage:
        storage = load_typed(storage, torch.uint8)
    return torch._utils._rebuild_tensor_v3(storage, *args)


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
        elif (storage := storage_of(owner)) is not None:
            held.append(storage)
    return uses_torch, held


def checksum(found: Iterable[Any]) -> int:
    import xxhash  # Datasets needs it

    hasher = xxhash.xxh3_64()
    for buffer in found:
        hasher.update(span_of(buffer).memory())
    return hasher.intdigest()
