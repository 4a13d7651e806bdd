"""Whether one process's graph can reach another through Inductor's disk cache."""

from typing import Any


def is_cache_on() -> bool:
    """Torch 2.0 and 2.1 have no such cache, and it is on by default from 2.5."""
    from torch._inductor import config

    is_disabled = getattr(config, "force_disable_caches", False)
    return getattr(config, "fx_graph_cache", False) and not is_disabled


def outline_of(graph: Any) -> str:
    """Return text that is the same for Dynamo's graphs of the same code and shapes."""
    return graph.print_readable(print_output=False)
