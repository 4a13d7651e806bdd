"""Notes the backend, mode and options just as torch.compile was given them.

Torch's own backend wrappers resolve a name to a function and expand a mode into options.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .lazy import untraced_code
from .names import GIVEN


def _noting(init: Callable[..., None]) -> Callable[..., None]:
    # Dynamo may be watching, and is told to skip this frame. It therefore opens no other.
    def note_arguments(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        copies = []
        for value in args:
            copies.append(dict(value) if isinstance(value, dict) else value)
        vars(self)[GIVEN] = (tuple(copies), kwargs)

    untraced_code.add(note_arguments.__code__)
    return functools.wraps(init)(note_arguments)


def install() -> None:
    wrappers = [torch._TorchCompileInductorWrapper]
    if hasattr(torch, "_TorchCompileWrapper"):  # 2.1 and later
        wrappers.append(torch._TorchCompileWrapper)
    for wrapper in wrappers:
        wrapper.__init__ = _noting(wrapper.__init__)
