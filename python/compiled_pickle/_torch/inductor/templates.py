"""Importing Inductor parses every one of its kernel templates. That is a quarter of the import, and
a warm start renders none of them, so each is parsed when it is first used."""

import functools
from collections.abc import Callable
from typing import Any


class _Unparsed:
    def __init__(self, parse: Callable[[str], Any], source: str) -> None:
        self._parsed = functools.cache(lambda: parse(source))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # copy asks for such names before __init__ has run
            raise AttributeError(name)
        return getattr(self._parsed(), name)


def install(common: Any) -> None:
    parse = common.KernelTemplate._template_from_string
    common.KernelTemplate._template_from_string = staticmethod(functools.partial(_Unparsed, parse))
