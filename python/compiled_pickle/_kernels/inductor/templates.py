"""Importing Inductor parses every one of its kernel templates. That is a quarter of the import, and
a warm start renders none of them, so each is parsed when it is first used."""

import functools
from collections.abc import Callable
from typing import Any


class _Unparsed:
    def __init__(self, parse: Callable[[], Any]) -> None:
        self._parsed = functools.cache(parse)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # copy asks for such names before __init__ has run
            raise AttributeError(name)
        return getattr(self._parsed(), name)


def parse_later(parse: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _Unparsed(functools.partial(parse, *args, **kwargs))
