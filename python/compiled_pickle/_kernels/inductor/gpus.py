"""Finds the GPUs that a graph runs on, and what torch's cache keys say of them.

Asking about a GPU initialises CUDA. So it is done only while a graph is compiled for one, and by
`inspect`.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import xxhash

from . import notes


def devices_of(graph: Any, inputs: Any) -> set[Any]:
    """Return the device of every tensor that goes into an FX graph, or is made in it."""
    import torch

    values, devices = list(inputs), set()
    for module in graph.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                values += node.meta.get("example_value"), node.meta.get("val")
    for value in values:  # which grows meanwhile. Torch's pytrees take several times as long
        if isinstance(value, torch.Tensor):
            devices.add(value.device)
        elif isinstance(value, list | tuple | dict):
            values += value.values() if isinstance(value, dict) else value
    return devices


def gpu_architecture(device: Any) -> str:
    import torch

    if device.type != "cuda":
        return device.type
    found = torch.cuda.get_device_properties(device)
    return f"{getattr(found, 'gcnArchName', '')}/sm_{found.major}{found.minor}"


def gpu_name(device: Any) -> str:
    """Return what torch's keys hold of the GPU: its name, or with ROCm its architecture."""
    import torch

    if device.type != "cuda":
        return device.type
    found = torch.cuda.get_device_properties(device)
    return found.gcnArchName if torch.version.hip else found.name


def triton_build() -> str:
    """Return what torch's keys hold of Triton: a digest of its files, and the runtime's version."""
    import torch
    from torch._inductor.codecache import triton_key  # None without Triton, in 2.13 and later

    if (key := triton_key()) is None:
        return "none"
    version = import_module("triton").__version__
    runtime = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
    return f"{version} ({xxhash.xxh32_hexdigest(key.encode())}, {runtime})"


def visible() -> list[Any]:
    import torch

    kind = torch.accelerator.current_accelerator(check_available=True)
    if not kind:
        return []
    return [torch.device(kind.type, index) for index in range(torch.accelerator.device_count())]


def key_without_gpu(
    initialise: Callable[..., None], details: Any, /, *args: Any, **kwargs: Any
) -> None:
    """Give a graph on the CPU the key that it would have on a host with no GPU. Torch's key holds
    the host's GPU and Triton, even if the graph uses neither."""
    from torch._inductor import codecache, config

    initialise(details, *args, **kwargs)
    note = notes.current()
    if note and note.is_on_cpu and config.cpu_backend == "cpp" and "device" in details.system_info:
        # What CacheBase.get_system returns where there is no GPU. After 2.13 it names Triton.
        has_triton = hasattr(codecache, "SystemCacheInfo")
        rest = {"version": {"triton": codecache.triton_key()}} if has_triton else {}
        digest = codecache.SYSTEM_CACHE_KEY_STRATEGY.key_from_json(rest)
        details.system_info = {**rest, "hash": digest}
