"""What Inductor's kernels need of the CPU besides its flags. Nothing here imports Inductor."""

import functools

_PR_SVE_GET_VL, _PR_SVE_VL_LEN_MASK = 51, 0xFFFF  # from linux/prctl.h


@functools.cache
def enable_amx() -> bool:
    """Ask Linux for the use of AMX, without which a tile instruction kills the process. Return
    whether it is granted, which it is not on a CPU that lacks AMX. Forked children inherit it."""
    import torch

    request = getattr(torch.cpu, "_init_amx", None)  # what Inductor's probe calls; not in 2.0
    return request is not None and bool(request())


def sve_bits() -> int:
    """Return this process's SVE vector length, or 0. Inductor fixes it in its build flags."""
    import ctypes

    import torch

    answer = ctypes.CDLL(None).prctl(_PR_SVE_GET_VL, *[ctypes.c_ulong(0)] * 4)
    if answer >= 0:
        return (answer & _PR_SVE_VL_LEN_MASK) * 8
    capabilities = getattr(torch.cpu, "get_capabilities", None)  # for a sandbox that forbids prctl
    return int(capabilities().get("sve_max_length", 0)) if capabilities else 0
