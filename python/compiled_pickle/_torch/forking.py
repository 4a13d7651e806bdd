"""Lets a forked worker run parallel kernels.

GNU OpenMP keeps a pool of threads, which a fork does not copy. The child's first parallel loop
then waits for them forever: in eager operators, in Inductor's kernels, and in reading a strided
tensor for its fingerprint. A pool that is released before the fork is made anew on demand.
"""

import ctypes
import functools
import os
import sys
from typing import Any

import torch

_SOFT_PAUSE = 1


@functools.cache
def _pause_function() -> Any:
    library = ctypes.PyDLL(torch._C.__file__)  # finds the symbols of what it links to as well
    if hasattr(library, "kmp_get_blocktime"):  # LLVM's and Intel's runtimes survive a fork
        return None
    return getattr(library, "omp_pause_resource_all", None)


def _release_thread_pool() -> None:
    if (pause := _pause_function()) is not None:
        pause(_SOFT_PAUSE)


def install() -> None:
    if sys.platform == "linux":
        os.register_at_fork(before=_release_thread_pool)
