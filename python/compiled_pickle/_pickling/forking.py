"""Lets a forked worker compile and run kernels.

A fork copies no threads, and the child would wait forever on two pools of them: GNU OpenMP's in
its first parallel loop, and Inductor's when it first builds a kernel. Both are made anew on demand.
"""

import ctypes
import functools
import os
import sys
from typing import Any

import torch

_SOFT_PAUSE = 1


@functools.cache
def _gnu_openmp_pause() -> Any:
    library = ctypes.PyDLL(torch._C.__file__)  # finds the symbols of what it links to as well
    if hasattr(library, "kmp_get_blocktime"):  # LLVM's and Intel's runtimes survive a fork
        return None
    return getattr(library, "omp_pause_resource_all", None)


def _release_openmp_pool() -> None:
    if (pause := _gnu_openmp_pause()) is not None:
        pause(_SOFT_PAUSE)


def _forget_inductor_pool() -> None:
    for name in ("torch._inductor.async_compile", "torch._inductor.codecache"):  # moved in 2.4
        pool: Any = getattr(getattr(sys.modules.get(name), "AsyncCompile", None), "pool", None)
        if hasattr(pool, "cache_clear"):
            pool.cache_clear()


def register_handlers() -> None:
    if sys.platform == "linux":
        os.register_at_fork(before=_release_openmp_pool, after_in_child=_forget_inductor_pool)
