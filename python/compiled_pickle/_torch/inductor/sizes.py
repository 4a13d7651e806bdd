"""Makes a new process treat the same sizes as dynamic as the one that built the kernels did.

Dynamo makes a size dynamic once it has seen it change. A new process has seen nothing, and would
ask for a static graph that was never built. So it takes the sizes of the earliest loaded graph that
covers the inputs. Any choice gives right results.
"""

import copy
import functools
from typing import Any

from . import notes


def _covers(saved: Any, seen: Any) -> bool:
    merged = copy.copy(saved)
    merged |= seen
    return bool(merged == saved)


def install(pgo: Any) -> None:
    update = pgo.update_automatic_dynamic

    @functools.wraps(update)
    def update_from_loaded(tx: Any, name: str, entry: Any, **kwargs: Any) -> Any:
        sizes = update(tx, name, entry, **kwargs)
        if (note := notes.current()) is not None:
            covering = [
                g for g in note.candidates if name in g.sizes and _covers(g.sizes[name], entry)
            ]
            if covering:
                note.candidates = covering
                vars(sizes).update(vars(covering[0].sizes[name]))
            note.graph.sizes[name] = copy.copy(sizes)
        return sizes

    pgo.update_automatic_dynamic = update_from_loaded
