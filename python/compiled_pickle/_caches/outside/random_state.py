"""Reads and sets the global random generators, and tells from which seed each has come."""

import random
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..._fingerprint.generators import is_just_seeded, is_unseeded
from .digests import digest

#: Torch's own seeds have 53 random bits or more.
_LARGEST_CHOSEN_SEED = 2**40


class Generator(NamedTuple):
    module: str  # which is never imported for this
    state: Callable[[Any], Any]  # as plain data
    set_state: Callable[[Any, Any], object]
    #: None if it was not seeded, and "" if that can no longer be told.
    seed: Callable[[Any], str | None]


def _twister_seed(generator: Any, state: object) -> str | None:
    if is_unseeded(generator):
        return None
    return _digest_of(state).hex() if is_just_seeded(generator) else ""


def _torch_seed(torch: Any) -> str | None:
    seed = torch.initial_seed()
    return str(seed) if seed <= _LARGEST_CHOSEN_SEED else None


def _numpy_state(module: Any) -> dict[str, Any]:
    state = module.get_state(legacy=False)
    inner = {k: v if type(v) is int else v.tolist() for k, v in state["state"].items()}
    return {**state, "state": inner}


def _bytes_of(state: Any) -> list[int]:
    return list(state.tolist())


def _as_state(torch: Any, state: list[int]) -> Any:
    return torch.tensor(state, dtype=torch.uint8, device="cpu")


def _cuda_states(torch: Any) -> list[list[int]]:
    """Each is a seed and an offset. Asking for one would start CUDA, and until then no offset has
    moved, so those that are still zero are left out."""
    states = map(_bytes_of, torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())
    return [[device, *state] for device, state in enumerate(states) if any(state[-8:])]


def _set_cuda_states(torch: Any, states: list[list[int]]) -> None:
    for device, *state in states:
        torch.cuda.set_rng_state(_as_state(torch, state), device)


GENERATORS = {
    "random": Generator(
        "random",
        lambda module: module.getstate(),
        lambda module, state: module.setstate((state[0], tuple(state[1]), state[2])),
        lambda module: _twister_seed(vars(random)["_inst"], module.getstate()),
    ),
    "numpy.random": Generator(
        "numpy.random",
        _numpy_state,
        lambda module, state: module.set_state(state),
        lambda module: _twister_seed(module.mtrand._rand, _numpy_state(module)),
    ),
    "torch.random": Generator(
        "torch",
        lambda torch: _bytes_of(torch.get_rng_state()),
        lambda torch, state: torch.set_rng_state(_as_state(torch, state)),
        _torch_seed,
    ),
    "torch.cuda.random": Generator("torch", _cuda_states, _set_cuda_states, _torch_seed),
}


class Position(NamedTuple):
    seed: str | None  # as `Generator.seed` gives it
    state: Any

    @property
    def seed_digest(self) -> bytes:
        return digest((self.seed or "").encode())

    @property
    def state_digest(self) -> bytes:
        """Without a seed, one sample is as good as another."""
        return digest(b"") if self.seed is None else _digest_of((self.seed, self.state))


#: By key, the calls so far whose run drew from a generator that has no seed.
turns = Counter[str]()
#: Where the last run left each generator, with the seed that it had before that run.
_left: dict[str, Position] = {}


def _digest_of(state: object) -> bytes:
    return digest(repr(state).encode())


def state_of(name: str) -> Any:
    """None if its module has not been imported."""
    module = sys.modules.get(GENERATORS[name].module)
    return None if module is None else GENERATORS[name].state(module)


def position_of(name: str) -> Position:
    if (state := state_of(name)) is None:
        return Position(None, None)
    if name in _left and _left[name].state == state:
        return _left[name]
    return Position(GENERATORS[name].seed(sys.modules[GENERATORS[name].module]), state)


def positions() -> dict[str, Position]:
    return {name: position_of(name) for name in GENERATORS}


def _seed_after(name: str, earlier: str | None) -> str | None:
    """A run may have seeded it. If it then drew, only torch's generators can tell."""
    generator = GENERATORS[name]
    return generator.seed(sys.modules[generator.module]) or earlier


def drawn_since(before: dict[str, Position]) -> set[str]:
    """Return the names of those that have moved, and keep their seeds in mind."""
    drawn = set()
    for name, (seed, state) in before.items():
        if (now := state_of(name)) == state:
            continue
        if state is not None or (name == "numpy.random" and position_of(name).seed is not None):
            drawn.add(name)
            _left[name] = Position(_seed_after(name, seed), now)
    return drawn


def note_seeded(names: Iterable[str]) -> None:
    """For a run that seeds `random` or NumPy, and then draws. Their state does not show that."""
    for name in {"random", "numpy.random"}.intersection(names):
        if _left[name].seed is None:
            _left[name] = _left[name]._replace(seed="")


def move(name: str, state: Any) -> None:
    """Put a generator where a run would have left it."""
    seed, generator = position_of(name).seed, GENERATORS[name]
    generator.set_state(sys.modules[generator.module], state)
    _left[name] = Position(_seed_after(name, seed) or "", state_of(name))
