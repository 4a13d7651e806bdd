"""Serves Triton's binaries and autotuning results to whichever GPU of a host a graph runs on.

Torch's keys, and the source that Inductor generates, hold the index of the device. So on another
GPU than the build's, Inductor generates the source again, which is right for that GPU by
construction. What takes the time does not depend on the index: Triton finds a binary by a digest of
the kernel and its target, and the best configuration is only a hint.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import xxhash

from . import notes
from .outlines import outlines_in

TUNING = "tuning"  # a kind of artifact, of our own

_DEVICE_INDEX = re.compile(r"(?<=DeviceProperties\()(type='\w+', index=)\d+")

#: The best configuration of each loaded kernel, as JSON, by `_kernel_key`.
_served: dict[str, bytes] = {}


def serve_tuning(key: str, content: bytes) -> None:
    _served[key] = content


def emit_binaries(graph: notes.Graph, device: Any) -> None:
    """Put a loaded graph's binaries where Triton looks for them on that device."""
    from torch._inductor import triton_bundler as bundler

    kernels = [
        bundler.TritonKernelArtifacts(
            **kernel.fields
            | {
                "device": device.index or 0,
                "artifacts": [
                    bundler.TritonKernelArtifact(**file.fields)
                    for file in kernel.fields["artifacts"]
                ],
            }
        )
        for kind, _, entry in graph.artifacts
        if kind == "inductor"
        for kernel in outlines_in(entry)
        if type(kernel).__name__ == "TritonKernelArtifacts"
    ]
    bundler.TritonBundler.read_and_emit(bundler.TritonBundle(kernels, []))


def _kernel_key(source: str) -> str:
    """Digest a kernel's source without the GPU's index. Its architecture and Triton remain."""
    return xxhash.xxh3_128_hexdigest(_DEVICE_INDEX.sub(r"\1", source.strip()).encode())


def _prepare_tuning(graph: notes.Graph, source: str) -> None:
    """Note the file of a kernel's best configuration, and put a loaded one there. Inductor reads
    it, perhaps in a compile worker, and writes it when the kernel is first launched."""
    from torch._inductor.async_compile import CompiledTritonKernels
    from torch._inductor.codecache import PyCodeCache, write_atomic
    from torch._inductor.runtime.autotune_cache import AutotuneCache

    key, file = _kernel_key(source), PyCodeCache.write(source)[1]
    # As AutotuneCache.create names it, in 2.13 and later.
    name = AutotuneCache._make_local_cache_key(
        str(Path(file).parent), AutotuneCache._prepare_key(file)
    )
    graph.tunings[key] = Path(name)
    if key in _served:
        if not Path(name).exists():
            write_atomic(name, _served[key])
        # A kernel out of a cache entry would look in the cache folder of the host that built it.
        if kernel := getattr(CompiledTritonKernels.get(source), "static_autotuner", None):
            kernel.filename = file


def compile_tuned(
    compile_kernel: Callable[..., Any],
    /,
    self: Any,
    kernel_name: str,
    source_code: str,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if (note := notes.current()) is not None:
        _prepare_tuning(note.graph, source_code)
    return compile_kernel(self, kernel_name, source_code, *args, **kwargs)


def tuning_artifacts(graph: notes.Graph) -> Iterator[tuple[str, str, bytes]]:
    """Yield the results so far. A kernel with one configuration has none, nor one not yet run."""
    for key, result in list(graph.tunings.items()):
        if isinstance(result, Path) and result.is_file():
            result = graph.tunings[key] = result.read_bytes()
        if isinstance(result, bytes):
            yield TUNING, key, result
