"""Recognises a file that only counts calls, by gaining the same line or character for each."""

import os
from collections.abc import Iterable
from typing import Any

from .._fingerprint.bytecode import nested_codes
from .._fingerprint.patched import users_functions

_MAX_LINE, _BLOCK = 2**16, 2**20


class CountLines:
    """The lines that count calls even if a file gained them only once.

    A single line may be data, such as the one row that failed. So it is taken for a count only if
    the run made one call, or if it is a constant in the user's code among `objects`.
    """

    def __init__(self, objects: Iterable[Any], calls: int) -> None:
        self._objects, self._calls = objects, calls

    def __contains__(self, line: bytes) -> bool:
        if self._calls <= 1:
            return True
        functions = users_functions(self._objects)
        codes = (code for each in functions for code in nested_codes(each.__code__))
        spellings: dict[type, object] = {bytes: line.strip(), str: os.fsdecode(line.strip())}
        texts = (x for code in codes for x in code.co_consts if type(x) in spellings)
        return any(each.strip() == spellings[type(each)] for each in texts)


def only_counts(path: str | bytes | os.PathLike[str], start: int, lines: CountLines) -> bool:
    """Whether all that a file has gained since `start` is one line or character, repeated."""
    with open(path, "rb") as file:
        file.seek(start)
        line = file.readline(_MAX_LINE)
        unit = line if line.endswith(b"\n") else line[:1]
        file.seek(start)
        while block := file.read(len(unit) * (_BLOCK // max(len(unit), 1))):
            if block != unit * (len(block) // len(unit)):
                return False
        return not unit or file.tell() - start > len(unit) or unit in lines
