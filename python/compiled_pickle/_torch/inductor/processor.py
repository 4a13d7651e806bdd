"""What Inductor's probe of the CPU does for its kernels. Nothing here imports Inductor."""

import functools


@functools.cache
def enable_amx() -> bool:
    """Ask Linux for the use of AMX, without which a tile instruction kills the process. Return
    whether it is granted, which it is not on a CPU that lacks AMX. Forked children inherit it."""
    import torch

    return bool(torch.cpu._init_amx())  # 2.5 and later
