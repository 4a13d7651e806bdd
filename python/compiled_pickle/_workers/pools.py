"""Gives the pool of a `map` with `num_proc` a sender, which shares weights with its workers."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from .._caches.datasets.hooks import step_with_workers


def start_pool(initialise: Callable[..., None], pool: Any, /, *args: Any, **kwargs: Any) -> None:
    step = step_with_workers()
    if step is None or step.sender is not None or sys.platform != "linux":
        return initialise(pool, *args, **kwargs)
    from . import senders

    if step.call is not None:
        step.call.prepare()
    start = functools.partial(initialise, pool, *args, **kwargs)
    step.sender = senders.start(pool, (step.dataset, step.given), start)
