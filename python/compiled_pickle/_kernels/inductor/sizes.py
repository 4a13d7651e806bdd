"""Makes a new process treat the same sizes as dynamic as the one that built the kernels did.

Dynamo makes a size dynamic once it has seen it change. A new process has seen nothing, and would
ask for a static graph that was never built. So it takes the sizes of the earliest loaded graph that
covers the inputs. Any choice gives right results.
"""

import copy
from collections.abc import Callable
from typing import Any

from . import notes


def _covers(saved: Any, seen: Any) -> bool:
    merged = copy.copy(saved)
    merged |= seen
    return bool(merged == saved)


def update_from_loaded(
    update: Callable[..., Any], /, tx: Any, name: str, entry: Any, *args: Any, **kwargs: Any
) -> Any:
    sizes = update(tx, name, entry, *args, **kwargs)
    if (note := notes.current()) is not None:
        covering = [g for g in note.candidates if name in g.sizes and _covers(g.sizes[name], entry)]
        if covering:
            note.candidates = covering
            vars(sizes).update(vars(covering[0].sizes[name]))
        note.graph.sizes[name] = copy.copy(sizes)
    return sizes
