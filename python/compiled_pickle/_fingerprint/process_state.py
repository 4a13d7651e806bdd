"""Rules for the environment and the global random generators, as in `from os import environ`.

They differ in every process, so they count only as far as Datasets' own hash reads them: in full
if the value refers to them directly, and not at all behind an imported function. Where that hash
reads them as part of a module, and for joblib and dask, only the reproducible part counts.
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
    """Return the reproducible part: the variables that `readers` name, or a seeded state."""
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
