"""Watches Inductor compile, and serves it kernels that were built elsewhere. Torch 2.13 and later.

These hooks run while compiling only. They are on from the start, because keep_kernels() may be
called after a model has run.
"""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..._hooks import when_imported
from ..versions import release
from . import entries, libraries, notes, sizes, templates, toolchain
from .notes import FEATURE, Observer

#: The first torch whose caches these hooks are known to fit.
FIRST_VERSION = (2, 13)

_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"


def is_supported() -> bool:
    return release() >= FIRST_VERSION


def cache_folder() -> Path:
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    return Path(cache_dir())


def is_bound_to_threads(arguments: dict[str, Any]) -> bool:
    """Whether a graph's cache key holds the thread count."""
    from torch._inductor import config

    options = arguments.get("options", {})
    dynamic = options.get("cpp.dynamic_threads", config.cpp.dynamic_threads)
    return not dynamic and options.get("cpp.threads", config.cpp.threads) < 1


@functools.cache
def expect_kernels() -> None:
    """Call once kernels have been loaded. It imports nothing."""
    when_imported("torch._inductor.codegen.common", "deferring templates", templates.install)


def serve(artifacts: Iterable[tuple[str, str, bytes]], paths: dict[str, Path]) -> None:
    """Torch looks entries up by a digest of the graph and of its settings, and we kernels by a
    digest of their source. `opaque.py` finds the graphs whose digest leaves code out.

    Raises OSError, and serves nothing, if a library does not link.
    """
    libraries.serve(paths)
    entries.serve(artifacts)


def are_hooks_in_place() -> bool:
    from torch._inductor.codecache import FxGraphCache

    return FxGraphCache.iterate_over_candidates.__module__ == entries.__name__


def _patch_caches(codecache: Any) -> None:
    """In this order, so that no entry is kept or served without its libraries."""
    libraries.install(codecache)
    entries.install(codecache)
    toolchain.install()


def watch(observer: Observer) -> None:
    def install(_: object) -> None:
        if is_supported():
            begin = functools.partial(notes.install, observer)
            when_imported("torch._dynamo.output_graph", FEATURE, begin)
            when_imported("torch._dynamo.pgo", FEATURE, sizes.install)
            when_imported("torch._inductor.codecache", FEATURE, _patch_caches)
            when_imported(_AUTOGRAD_CACHE, FEATURE, entries.install_autograd)

    when_imported("torch._dynamo", FEATURE, install)
