"""Notes what Inductor compiles, and gives it kernels that were built elsewhere.

These hooks need torch 2.13, and run while compiling only. They are on from the start, because
keep_kernels() may be called after a model has run. Torch looks cache entries up by a digest of the
graph and its settings, and kernels by a digest of their source, so loaded ones are offered to every
compilation. `opaque.py` finds the graphs whose digest leaves code out.
"""

import getpass
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from ..._torch.versions import release

#: The first torch whose caches these hooks are known to fit.
FIRST_VERSION = (2, 13)


def is_supported() -> bool:
    return release() >= FIRST_VERSION


def cache_folder() -> Path:
    """Return what Inductor's `cache_dir` would, without the seconds that its import takes."""
    if (folder := os.environ.get("TORCHINDUCTOR_CACHE_DIR")) is None:
        try:
            user = getpass.getuser()
        except (KeyError, OSError):
            user = f"uid_{os.getuid()}"
        name = "torchinductor_" + re.sub(r'[\\/:*?"<>|]', "_", user)
        folder = os.path.join(tempfile.gettempdir(), name)
    os.makedirs(folder := os.path.abspath(folder), exist_ok=True)
    return Path(folder)


def is_bound_to_threads(arguments: dict[str, Any]) -> bool:
    """Whether a graph's cache key holds the thread count."""
    from torch._inductor import config

    options = arguments.get("options", {})
    dynamic = options.get("cpp.dynamic_threads", config.cpp.dynamic_threads)
    return not dynamic and options.get("cpp.threads", config.cpp.threads) < 1
