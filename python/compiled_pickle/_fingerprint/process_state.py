"""The environment and the global random generators, reached as `from os import environ` does.

They differ in every process, so they count no more than in Datasets' own hash: in full where that
reads them directly, and not at all behind an imported function. In between, where it reads them
only as part of a module, just the part counts that can be reproduced. So it is for joblib and dask,
whose own keys read no globals.
"""

import os
import random
import sys
from types import FunctionType
from typing import Any

from .bytecode import globals_named, nested_codes
from .generators import is_unseeded
from .rules import Rule, Rules


def _texts_in(readers: list[Any]) -> set[str]:
    found: list[object] = []
    for function in (reader for reader in readers if type(reader) is FunctionType):
        found += [each for code in nested_codes(function.__code__) for each in code.co_consts]
        found += map(function.__globals__.get, globals_named(function.__code__))
        found += function.__defaults__ or ()
    return {each for each in found if type(each) is str}


def differs_by_process(value: Any) -> bool:
    return isinstance(value, type(os.environ)) or is_unseeded(value)


def read_by(value: Any, readers: list[Any]) -> dict[str, Any]:
    """What counts of a value that Datasets' own hash reads only as part of a module."""
    if isinstance(value, type(os.environ)):
        texts = _texts_in(readers)
        return {f"os.environ[{name!r}]": text for name, text in value.items() if name in texts}
    if is_unseeded(value):
        return {}
    if isinstance(value, random.Random):
        return {"random.getstate()": value.getstate()}
    return {"numpy.random.get_state()": value.get_state()}


RULES: Rules = {
    "os._Environ": Rule(is_process=lambda environment: True),
    "random.Random": Rule(is_process=lambda generator: generator is vars(random)["_inst"]),
    "numpy:RandomState": Rule(
        is_process=lambda generator: generator is sys.modules["numpy.random.mtrand"]._rand
    ),
}
