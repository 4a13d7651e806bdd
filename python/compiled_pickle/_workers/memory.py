"""Where the memory of a CPU tensor is, and how to make a storage over memory that is given."""

import sys
from typing import Any

from .._torch.storages import load_typed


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
