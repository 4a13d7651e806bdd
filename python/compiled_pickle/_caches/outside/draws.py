"""Makes the global random generators an input of the runs that draw from them.

The seed counts. If the cache alone would never hit, the program relies on each run's draws, so how
far a seeded generator has got counts too. A hit moves it on as the run did, by a `.random` file, so
that what the program draws later is the same either way.
"""

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from .. import notes
from . import inputs, random_state
from .digests import NO_STAMP
from .inputs import Ignored, Inputs
from .random_state import Position


class Move(NamedTuple):
    generator: str
    before: str  # the digest of its state
    after: Any


def as_inputs(before: dict[str, Position], drawn: Collection[str], kinds: bytes) -> Inputs:
    """`kinds` holds `inputs.SEED`, `inputs.RANDOM_STATE` or both."""
    found, ignored = {}, Ignored()
    for name in drawn:
        position = before[name]
        values = {inputs.SEED: position.seed_digest, inputs.RANDOM_STATE: position.state_digest}
        for kind, value in values.items():
            if kind in kinds and not ignored(key := kind + os.fsencode(name)):
                found[key] = value + NO_STAMP
    return found | ignored.inputs()


def _turn(name: str, key: str) -> bytes:
    return inputs.TURN + os.fsencode(f"{name}\0{key}")


def turn_of(before: dict[str, Position], drawn: Collection[str], key: str) -> Inputs:
    """Without a seed any sample will do, but one call's is not to be given to the next."""
    ignored = Ignored()
    turns = (_turn(name, key) for name in drawn if before[name].seed is None)
    found = {turn: inputs.measure(turn) + NO_STAMP for turn in turns if not ignored(turn)}
    return found | ignored.inputs()


def end_turn(found: Inputs, key: str) -> None:
    if any(_turn(name, key) in found for name in random_state.GENERATORS):
        random_state.turns[key] += 1


def are_among(found: Inputs, key: str) -> bool:
    return any(
        inputs.SEED + os.fsencode(name) in found or _turn(name, key) in found
        for name in random_state.GENERATORS
    )


def without_draws(found: Inputs) -> Inputs:
    """For a run around this one. It began elsewhere, and sees the generators move by itself."""
    kinds = inputs.SEED + inputs.RANDOM_STATE + inputs.TURN
    return {key: value for key, value in found.items() if key[0] not in kinds}


def note_moves(path: Path, before: dict[str, Position], moved: Collection[str]) -> None:
    """Call this as the run ends."""
    moves = [
        Move(name, before[name].state_digest.hex(), random_state.state_of(name))._asdict()
        for name in sorted(moved)
        if random_state.position_of(name).seed is not None
    ]
    if moves:
        notes.write(path, json.dumps({"moves": moves}))


def read_moves(path: Path) -> list[Move]:
    """Raises an error if the file is damaged."""
    text = notes.read(path)
    return [] if text is None else [Move(**each) for each in json.loads(text)["moves"]]


def repeat(moves: list[Move]) -> None:
    """Call this on a hit."""
    for move in moves:
        if random_state.position_of(move.generator).state_digest.hex() == move.before:
            random_state.move(move.generator, move.after)
