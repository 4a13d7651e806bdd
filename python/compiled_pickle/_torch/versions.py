"""Torch's version, and the public features that depend on it."""

from collections.abc import Callable


def release() -> tuple[int, ...]:
    import torch

    return tuple(map(int, torch.__version__.split(".")[:2]))


def allow_as(stand_ins: dict[str, Callable[..., object]]) -> None:
    """Make weights_only=True call these in place of the globals that a file names."""
    import torch

    if release() >= (2, 6):  # before that, such a file is refused
        torch.serialization.add_safe_globals([(call, name) for name, call in stand_ins.items()])
