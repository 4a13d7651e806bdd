"""Reduces storages to their bytes. Torch's own pickle of one holds its address.

Stored pickles name `load_untyped` and `load_typed`.
"""

import sys
from typing import Any


def load_untyped(data: bytes, device: str) -> Any:
    import torch

    if not data:
        return torch.UntypedStorage(0, device=device)
    values = torch.frombuffer(bytearray(data), dtype=torch.uint8)
    return values.to(device, copy=True).untyped_storage()


def load_typed(untyped: Any, dtype: Any) -> Any:
    import torch

    return torch.storage.TypedStorage(wrap_storage=untyped, dtype=dtype, _internal=True)


def memory_classes() -> tuple[type, ...]:
    """Return torch's tensor and storage classes, or nothing if torch is not imported."""
    names = vars(sys.modules["torch"]) if sys.modules.get("torch") else {}
    return tuple(names[name] for name in ("Tensor", "UntypedStorage") if name in names)


def as_byte_tensor(storage: Any) -> Any:
    import torch

    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def reduce_storage(value: object) -> tuple[Any, ...] | None:
    """Return the reduction of a storage, or None for anything else."""
    torch = sys.modules.get("torch")
    if torch is None:
        return None
    if isinstance(value, torch.storage.TypedStorage):
        return load_typed, (value._untyped_storage, value.dtype)
    if isinstance(value, torch.UntypedStorage):
        values = as_byte_tensor(value)
        data = bytearray(len(values))
        if data:  # Tensor.numpy() would forbid resizing the storage ever after
            torch.frombuffer(data, dtype=torch.uint8).copy_(values)
        return load_untyped, (bytes(data), str(value.device))
    return None
