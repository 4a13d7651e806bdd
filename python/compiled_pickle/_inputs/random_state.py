"""Reads and sets the positions of the global random generators."""

import random
import sys
from typing import Any, NamedTuple

import xxhash

from .._fingerprint.generators import is_just_seeded, is_unseeded
from .seeds import CUDA, NUMPY, PYTHON, TORCH, picked, seeded


class Position(NamedTuple):
    is_seeded: bool
    state: Any  # as JSON gives it back

    @property
    def digest(self) -> bytes:
        """The same for all unseeded states, since any such sample is as good as another."""
        return xxhash.xxh3_128_digest(repr(self.state).encode() if self.is_seeded else b"")


def _is_seeded(name: str, generator: Any) -> bool:
    """Whether a global generator is seeded. Until it draws, its state shows even a seed that no
    hook saw."""
    if is_just_seeded(generator):
        seeded.add(name)
    elif name in seeded and is_unseeded(generator):
        seeded.discard(name)
    return name in seeded


def _python() -> Position:
    version, words, gauss = random.getstate()
    return Position(_is_seeded(PYTHON, vars(random)["_inst"]), [version, list(words), gauss])


def _numpy(module: Any) -> Position:
    state = module.get_state(legacy=False)
    inner = {k: v if type(v) is int else v.tolist() for k, v in state["state"].items()}
    return Position(_is_seeded(NUMPY, module.mtrand._rand), {**state, "state": inner})


def _hex(state: Any) -> str:
    return bytes(state.tolist()).hex()


def _cuda(state: str, has_seed: bool) -> Position:
    """`state` is a seed and an offset, of eight bytes each, in hexadecimal."""
    seed = int.from_bytes(bytes.fromhex(state)[-16:-8], sys.byteorder)
    return Position((has_seed or CUDA in seeded) and seed not in picked, state)


def positions() -> dict[str, Position]:
    """Return the position of each imported library's generator, and of CUDA's if it has started."""
    found = {PYTHON: _python()}
    if (numpy := sys.modules.get("numpy.random")) is not None:
        found[NUMPY] = _numpy(numpy)
    if (torch := sys.modules.get("torch")) is not None:
        has_seed = torch.initial_seed() not in picked
        found[TORCH] = Position(has_seed, _hex(torch.get_rng_state()))
        states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ()
        found |= {f"{CUDA}:{i}": _cuda(_hex(state), has_seed) for i, state in enumerate(states)}
    return found


def position_of(name: str) -> Position:
    """Return one generator's position, starting CUDA if that is needed."""
    torch: Any = sys.modules.get("torch")
    is_cuda = torch is not None and name.startswith(CUDA)
    if is_cuda and not torch.cuda.is_initialized() and torch.cuda.is_available():
        torch.cuda.init()
    return positions().get(name, Position(False, None))


def moved_since(before: dict[str, Position]) -> dict[str, tuple[Position, Position]]:
    """Return where each generator that has moved was, and where it is."""
    found = {}
    for name, now in positions().items():
        fresh = Position(False, None)
        if name.startswith(CUDA):  # it has started meanwhile, at an offset of zero
            fresh = now._replace(state=now.state[:-16] + "0" * 16)
        earlier = before.get(name, fresh)
        if earlier.state != now.state and (earlier.state is not None or now.is_seeded):
            found[name] = earlier, now
    return found


def move(name: str, position: Position) -> None:
    state = position.state
    if name == PYTHON:
        random.setstate((state[0], tuple(state[1]), state[2]))
    elif name == NUMPY:
        import numpy.random

        numpy.random.set_state(state)
    else:
        import torch

        tensor = torch.tensor(list(bytes.fromhex(state)), dtype=torch.uint8, device="cpu")
        if name == TORCH:
            torch.set_rng_state(tensor)
        else:
            torch.cuda.set_rng_state(tensor, int(name.partition(":")[2]))
    if position.is_seeded:
        seeded.add(name)
    else:
        seeded.discard(name)
