"""The environment and the global random generators, reached as `from os import environ` does.

They differ in every process, so they count no more than in Datasets' own hash: in full where that
reads them directly, and not at all behind an imported function. In between, where it reads them
only as part of a module, just the part counts that can be reproduced.
"""

import os
import random
import sys
from types import FunctionType
from typing import Any

from .bytecode import globals_named, nested_codes
from .rules import Rule, Rules

_WORDS = 624
_MASK = 0xFFFFFFFF


def _is_unseeded(generator: random.Random) -> bool:
    """Whether it is just as the operating system's entropy left it.

    Seeding mixes a key, repeated, into the Mersenne Twister's words, and that can be undone until a
    number is drawn. A seed is a key of a few words. Entropy is one of 624, which does not repeat.
    """
    *words, position = generator.getstate()[1]
    if position != _WORDS or words[0] != 1 << 31:
        return False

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


def _texts_in(readers: list[Any]) -> set[str]:
    found: list[object] = []
    for function in (reader for reader in readers if type(reader) is FunctionType):
        found += [each for code in nested_codes(function.__code__) for each in code.co_consts]
        found += map(function.__globals__.get, globals_named(function.__code__))
        found += function.__defaults__ or ()
    return {each for each in found if type(each) is str}


def read_by(value: Any, readers: list[Any]) -> dict[str, Any]:
    """What counts of a value that Datasets' own hash reads only as part of a module."""
    if isinstance(value, type(os.environ)):
        texts = _texts_in(readers)
        return {f"os.environ[{name!r}]": text for name, text in value.items() if name in texts}
    if isinstance(value, random.Random):
        return {} if _is_unseeded(value) else {"random.getstate()": value.getstate()}
    return {"numpy.random.get_state()": value.get_state()}


RULES: Rules = {
    "os._Environ": Rule(is_process=lambda environment: True),
    "random.Random": Rule(is_process=lambda generator: generator is vars(random)["_inst"]),
    "numpy:RandomState": Rule(
        is_process=lambda generator: generator is sys.modules["numpy.random.mtrand"]._rand
    ),
}
