"""Notes which of the global random generators the program has seeded."""

import os
from collections.abc import Callable
from typing import Any

from .._torch import ambient

#: The generators' names. CUDA has one for each device, with ":INDEX" appended.
PYTHON, NUMPY, TORCH, CUDA = "random", "numpy.random", "torch.random", "torch.cuda.random"

#: The generators that the program gave a seed, and has not since reseeded from entropy.
seeded: set[str] = set()
#: The seeds that torch has picked from entropy.
picked: set[int] = set()

if hasattr(os, "register_at_fork"):  # `random` seeds itself anew in a child
    os.register_at_fork(after_in_child=lambda: seeded.discard(PYTHON))


def note_torch(torch: Any) -> None:
    """Note the seed that torch picked as it was imported."""
    if not ambient.was_seeded(torch):
        picked.add(torch.initial_seed())


def _note_seed(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if next(iter([*args, kwargs.get("a", kwargs.get("seed"))])) is None:
        seeded.discard(name)
    else:
        seeded.add(name)


def seed_python(seed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _note_seed(PYTHON, args, kwargs)
    return seed(*args, **kwargs)


def seed_numpy(seed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _note_seed(NUMPY, args, kwargs)
    return seed(*args, **kwargs)


def seed_cuda(seed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _note_seed(CUDA, args, kwargs)
    return seed(*args, **kwargs)


def pick_seed(pick: Callable[..., int], /, *args: Any, **kwargs: Any) -> int:
    picked.add(seed := pick(*args, **kwargs))
    return seed
