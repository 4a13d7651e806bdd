"""Tells how the Mersenne Twister of `random` or of NumPy was seeded, until a number is drawn."""

import functools
import random
from typing import Any

_WORDS = 624
_MASK = 0xFFFFFFFF
_TOP_BIT = 1 << 31  # the first word, after seeding with a key


@functools.lru_cache(maxsize=4)
def _is_entropy(words: tuple[int, ...]) -> bool:
    """Whether a fresh state came from the operating system's entropy, and not from a seed.

    Seeding mixes a repeated key into the words, and this recovers the key. A seed gives a key of a
    few words, and entropy one of 624 that does not repeat.
    """

    def mixed(word: int, factor: int) -> int:
        return (word ^ word >> 30) * factor & _MASK

    first_pass = {
        i: (words[i] + i & _MASK) ^ mixed(words[i - 1], 1566083941) for i in range(3, _WORDS)
    }
    base, key = 19650218, []
    for i in range(1, _WORDS):
        base = mixed(base, 1812433253) + i & _MASK
        if i > 3:
            key.append(first_pass[i] - (base ^ mixed(first_pass[i - 1], 1664525)) & _MASK)
    return len(set(key)) > len(key) * 0.9


def _twister_state(generator: Any) -> tuple[tuple[int, ...], int]:
    """Return the words, and the position of the next. NumPy may use another kind of generator."""
    if isinstance(generator, random.Random):
        *words, position = generator.getstate()[1]
        return tuple(words), position
    state = generator.get_state(legacy=False)["state"]
    if "pos" not in state:
        return (hash(repr(state)),), 0
    return tuple(state["key"].tolist()), state["pos"]


def _was_seeded(generator: Any) -> bool | None:
    """Return True after a seed, False after entropy, and None once a number has been drawn."""
    words, position = _twister_state(generator)
    if isinstance(generator, random.Random):
        return not _is_entropy(words) if (words[0], position) == (_TOP_BIT, _WORDS) else None
    # NumPy's entropy leaves one word to draw. An integer seed is the first word of a recurrence.
    if (words[0], position) == (_TOP_BIT, _WORDS - 1):
        return False
    is_recurrence = words[1:2] == ((words[0] ^ words[0] >> 30) * 1812433253 + 1 & _MASK,)
    return True if position == _WORDS and is_recurrence else None


def is_unseeded(generator: Any) -> bool:
    """Whether it is just as the operating system's entropy left it."""
    return _was_seeded(generator) is False


def is_just_seeded(generator: Any) -> bool:
    return _was_seeded(generator) is True
