"""Keeps compiled objects from running while `torch.load(weights_only=True)` reads a file."""

import contextvars
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple


class Load(NamedTuple):
    """A `weights_only` load that is under way."""

    frame: FrameType  # the one that began it
    last_steps: list[Callable[[], object]]  # run once the file can change nothing more


current: contextvars.ContextVar[Load | None] = contextvars.ContextVar(
    "compiled_pickle.untrusted_load", default=None
)


#: These call a file's objects only because the file has arranged it, as through `repr`.
_NOT_USER_PACKAGES = sys.stdlib_module_names | {"compiled_pickle", "torch", "typing_extensions"}


def is_asked_by_file() -> bool:
    """Whether a load is under way, and no code of the user's lies between it and here."""
    if (load := current.get()) is None:
        return False
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame is not load.frame:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_USER_PACKAGES:
            return False
        frame = frame.f_back
    return frame is not None


def call(eager: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `eager`, unless the file that is being loaded has caused the call.

    Torch's rebuilder of tensors calls whichever object the file gives it. No saved model needs
    that, so the file gets a tensor without data. A `__setstate__` of the user's may call a child,
    and gets its eager result.
    """
    if not is_asked_by_file():
        return eager(*args, **kwargs)
    import torch

    warnings.warn(
        "compiled_pickle: this file tries to call a compiled object while it is loaded, which no "
        "saved model does. The call was not made, and an empty meta tensor stands for its result.",
        RuntimeWarning,
        stacklevel=2,
    )
    return torch.empty(0, device="meta")
