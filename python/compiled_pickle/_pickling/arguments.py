"""Notes the arguments of torch.compile just as they were given.

Torch itself resolves a backend's name to a function and expands a mode into options. Dynamo may be
watching these calls, and is told to skip them. They therefore call no other function of ours.
"""

from collections.abc import Callable
from typing import Any

from .. import _patching
from .._torch.names import GIVEN


def note_backend(init: Callable[..., None], backend: Any, /, *args: Any, **kwargs: Any) -> None:
    init(backend, *args, **kwargs)
    try:
        copies, named = [], {}  # the caller may change its dict of options later
        for value in args:
            copies.append(dict(value) if isinstance(value, dict) else value)
        for name, value in kwargs.items():
            named[name] = dict(value) if isinstance(value, dict) else value
        vars(backend)[GIVEN] = (tuple(copies), named)
    except Exception as error:
        _patching.turn_off("compile_args", error)


def note_context(optimize: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    context = optimize(*args, **kwargs)
    try:
        vars(context)[GIVEN] = (args, kwargs)
    except Exception as error:
        _patching.turn_off("compile_args", error)
    return context
