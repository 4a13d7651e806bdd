"""Lets Inductor generate source on a host that has loaded kernels and no compiler.

It must do so for a graph that it cannot cache, such as one with torch.cond, and for one whose key
differs, as under another $CXX. On the way it asks about the compiler. It is told of a GCC that
supports this CPU, and then finds its kernels if they were built by such a one for a CPU like this.
"""

from collections.abc import Callable
from typing import Any

from . import notes


def _ask_or_assume(ask: Callable[[], bool], assumed: bool) -> bool:
    from torch._inductor.exc import InvalidCxxCompiler

    try:
        return ask()
    except InvalidCxxCompiler:
        if (note := notes.current()) is None or not note.candidates:
            raise
        return assumed


def assume_true(ask: Callable[..., bool], /, *args: Any, **kwargs: Any) -> bool:
    return _ask_or_assume(lambda: ask(*args, **kwargs), True)


def assume_false(ask: Callable[..., bool], /, *args: Any, **kwargs: Any) -> bool:
    return _ask_or_assume(lambda: ask(*args, **kwargs), False)
