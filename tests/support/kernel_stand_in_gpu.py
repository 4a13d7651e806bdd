"""Stands in for the driver of a host with two GPUs. It needs a CUDA build of torch, and Triton.

Tensors are fake and no kernel is launched. Dynamo, Inductor, its caches and Triton's compiler are
real. Import this before Dynamo, which takes its own references to the functions of `torch.cuda`.
"""

import itertools
import os
from types import SimpleNamespace

import torch
from triton.backends.nvidia import driver

#: The index of the current device at each launch.
LAUNCHES = []

_PROPERTIES = SimpleNamespace(
    name=os.environ.get("GPU_NAME", "Stand-in A"),
    gcnArchName="",
    major=8,
    minor=0,
    multi_processor_count=108,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    shared_memory_per_block_optin=166912,
    L2_cache_size=40 << 20,
    total_memory=40 << 30,
    warp_size=32,
)
_current = [0]


class _Stream:
    device = torch.device("cuda", 0)

    def is_capturing(self):
        return False


def _exchange_device(device):
    previous, _current[0] = _current[0], getattr(device, "index", device) or 0
    return previous


def _launch(*args, **kwargs):
    LAUNCHES.append(_current[0])


def _empty_strided(size, stride, dtype):
    return torch.empty_strided(size, stride, dtype=dtype, device=f"cuda:{_current[0]}")


vars(torch.cuda).update(
    is_available=lambda: True,
    device_count=lambda: 2,
    current_device=lambda: _current[0],
    set_device=lambda device: _exchange_device(device),
    _exchange_device=_exchange_device,
    _maybe_exchange_device=lambda device: _exchange_device(device),
    get_device_properties=lambda device=None: _PROPERTIES,
    get_device_capability=lambda device=None: (8, 0),
    get_rng_state=lambda device=None: torch.get_rng_state(),
    set_rng_state=lambda state, device=None: None,
    synchronize=lambda device=None: None,
    is_current_stream_capturing=lambda: False,
    _lazy_init=lambda: None,
)
vars(torch.accelerator).update(
    is_available=lambda: True,
    current_accelerator=lambda check_available=False: torch.device("cuda"),
    device_count=lambda: 2,
    current_device_index=lambda: _current[0],
    current_stream=lambda device=None: _Stream(),
)
torch._C._cuda_getCurrentRawStream = lambda device: 0
torch._C._dynamo.guards._empty_strided_cuda = _empty_strided
torch._C._StaticCudaLauncher = SimpleNamespace(
    _load_kernel=lambda *args: (1, 1, 32, 0),
    _launch_kernel=_launch,
    _unload_kernel=lambda module: None,
)
torch._subclasses.fake_tensor.init_gpu_context = lambda device: None
driver.CudaUtils = lambda: SimpleNamespace(
    get_device_properties=lambda device: {"max_shared_mem": 166912}
)


def prepare_inductor():
    from torch._inductor import config
    from torch._inductor.runtime import triton_heuristics

    config.pattern_matcher = False  # it makes its examples on the device
    config.use_joint_graph_passes = False
    times = itertools.count(-100)  # so the last configuration that is timed is the best
    triton_heuristics.CachingAutotuner.bench = lambda *args, **kwargs: abs(next(times))
