"""Inputs that no reference leads to and no event reveals, inferred from the user's bytecode."""

import dis
import os
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from .._attributes import dict_of
from .._fingerprint.bytecode import nested_codes
from .._fingerprint.origins import Origin, is_users_class, module_origin
from . import digests, inputs
from .inputs import Inputs
from .values import value_digest
from .watch import Watch

_PARSERS = frozenset({"parse_args", "parse_known_args", "parse_args_into_dataclasses", "from_cli"})
_IMPORTERS = ("import_module", "__import__")
_READS_TORCH_RANDOM = ("fork_rng", "initial_seed", "get_rng_state")


def _triples(code: CodeType) -> Iterator[tuple[dis.Instruction, ...]]:
    found = [each for each in dis.get_instructions(code) if each.opname != "PUSH_NULL"]
    return zip(found, found[1:], found[2:], strict=False)


def _arguments(code: CodeType) -> Iterator[bytes]:
    """Yield the indexes of `sys.argv` that the code reads. An empty one stands for all."""
    if not _PARSERS.isdisjoint(code.co_names):
        yield b""
    for load, index, use in _triples(code) if "argv" in code.co_names else ():
        if load.opname == "LOAD_ATTR" and load.argval == "argv":
            is_item = use.opname == "BINARY_SUBSCR" or use.argrepr == "[]"
            yield b"%d" % index.argval if is_item and type(index.argval) is int else b""


def _finds_modules(code: CodeType) -> bool:
    """Whether the code looks up a module by a computed name, as Hydra does."""
    names = {*code.co_names}
    if ({"sys", "modules"} <= names and "__name__" not in names) or "instantiate" in names:
        return True
    return not names.isdisjoint(_IMPORTERS) and any(
        callee.argval in _IMPORTERS and (name.opname != "LOAD_CONST" or "CALL" not in use.opname)
        for callee, name, use in _triples(code)
    )


def _users_sources() -> list[bytes]:
    modules = (each for each in list(sys.modules.values()) if module_origin(each) is Origin.USER)
    files = (dict_of(each).get("__file__") for each in modules)
    return [os.fsencode(each) for each in files if type(each) is str]


class ImplicitInputs:
    def __init__(self, functions: Iterable[FunctionType]) -> None:
        self._codes = {code for each in functions for code in nested_codes(each.__code__)}
        self._names = {name for code in self._codes for name in code.co_names}

    def subclasses(self, reached: list[Any]) -> list[str]:
        """Return the digests of the classes that `__subclasses__` may find."""
        if "__subclasses__" not in self._names:
            return []
        found = [each for each in reached if issubclass(type(each), type) and is_users_class(each)]
        known = len(found)
        for cls in found:
            found += type.__subclasses__(cls)
        return [value_digest(each) for each in found[known:]]

    def generators(self) -> set[str]:
        """Return the random generators that the code may read, or restore after drawing."""
        return set() if self._names.isdisjoint(_READS_TORCH_RANDOM) else {"torch.random"}

    def sources(self, watch: Watch) -> Inputs:
        """Return the files of all the user's imported modules, if the code finds any by name."""
        paths = _users_sources() if any(map(_finds_modules, self._codes)) else []
        values = digests.file_values(filter(watch.counts, paths))
        return {inputs.FILE + path: value for path, value in values.items()}

    def arguments(self) -> Inputs:
        """Return the command-line arguments that the code reads."""
        ignored = inputs.Ignored()
        keys = {inputs.ARGUMENT + index for code in self._codes for index in _arguments(code)}
        found = inputs.measured(*(key for key in keys if not ignored(key)))
        return found | ignored.inputs()
