"""The outside inputs that are known before a run: packages, declarations and open files."""

import dis
import functools
import inspect
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from .. import _core, _outside
from .._fingerprint.bytecode import nested_codes
from .._fingerprint.origins import Origin, file_origin
from . import credentials, digests, held_files, inputs, library_settings, lookups, packages
from .declarations import Declared, declared_on
from .digests import digest
from .implicit_inputs import ImplicitInputs
from .inputs import Inputs
from .path_kinds import PathKind
from .values import value_digest
from .watch import Watch

_PLAIN_TYPES = frozenset({str, bytes, int, float, bool, tuple, list, dict, set, frozenset})


@functools.lru_cache(maxsize=4096)
def _scan(code: CodeType) -> tuple[frozenset[str], frozenset[tuple[bool, str]]]:
    """Return the modules that the code imports, and the environment variables that it names. Each
    variable is `(True, its name)`, or `(False, the global that holds its name)`."""
    imported, variables = set(), set()
    level, is_lookup = [0, 0], False
    for each in (op for inner in nested_codes(code) for op in dis.get_instructions(inner)):
        if each.opname == "IMPORT_NAME" and not level[0]:
            imported.add(each.argval)
        if not each.opname.startswith("LOAD_"):
            continue
        level = [level[1], each.argval]
        if each.argval in ("environ", "getenv") and each.opname != "LOAD_CONST":
            is_lookup = True
        elif is_lookup and each.argval != "get":
            is_lookup = False
            if each.opname in ("LOAD_CONST", "LOAD_GLOBAL") and isinstance(each.argval, str):
                variables.add((each.opname == "LOAD_CONST", each.argval))
    return frozenset(imported), frozenset(variables)


class StaticInputs:
    """The inputs that follow from the objects which a fingerprint reached."""

    def __init__(self, reached: Iterable[Any]) -> None:
        self._reached = [each for each in reached if type(each) not in _PLAIN_TYPES]
        self.declared = Declared()
        for declared in filter(any, map(declared_on, self._reached)):
            self.declared |= declared
        self._held = held_files.among(self._reached)
        # Unlike `users_functions`, this keeps all code that has no file, whoever generated it.
        functions = (each for each in self._reached if type(each) is FunctionType)
        self._functions = [
            f for f in functions if file_origin(f.__code__.co_filename) <= Origin.USER
        ]
        self.implicit = ImplicitInputs(self._functions)

    def context(self) -> dict[str, str]:
        """Return digests of its declarations, open files and subclasses, for `Record.context`."""
        lists = {
            "depends_on": [repr(self.declared)] if any(self.declared) else [],
            "open files": sorted({inputs.shown(held.path) for held in self._held}),
            "subclasses": self.implicit.subclasses(self._reached),
        }
        return {name: digest(repr(each).encode()).hex() for name, each in lists.items() if each}

    def _modules(self) -> Iterator[object]:
        classes = {}
        for each in self._reached:
            kind = type(each)
            if issubclass(kind, ModuleType):
                yield object.__getattribute__(each, "__dict__").get("__name__")
            elif kind is FunctionType:
                yield from (each.__module__, each.__globals__.get("__name__"))
            elif kind is BuiltinFunctionType:
                yield each.__module__
            else:
                cls = each if issubclass(kind, type) else kind
                classes[id(cls)] = cls
        for cls in classes.values():
            yield from (getattr(base, "__module__", None) for base in inspect.getmro(cls))

    def _imported(self) -> set[str]:
        return {name for each in self._functions for name in _scan(each.__code__)[0]}

    def _all_modules(self) -> set[str]:
        return self._imported().union(name for name in self._modules() if isinstance(name, str))

    def settings(self) -> dict[str, str]:
        """Return digests of the non-default settings of the libraries that it uses."""
        if not (found := library_settings.current()):
            return {}
        used = {"torch", *(name.partition(".")[0].lstrip("_") for name in self._all_modules())}
        found = {name: value for name, value in found.items() if name.partition(".")[0] in used}
        return {name: value_digest(value) for name, value in found.items()}

    def packages(self) -> Inputs:
        names = set(self.declared.packages)
        names.update(filter(None, map(packages.name_of_module, self._all_modules())))
        # The function may do without a missing package for now, and use it once it is installed.
        names.update(
            name.partition(".")[0] for name in self._imported() if packages.is_missing(name)
        )
        return inputs.measured(*sorted(inputs.PACKAGE + os.fsencode(name) for name in names))

    def _compiled_variables(self) -> Iterator[str]:
        """Yield the environment variables that compiled code has built in, and will not read."""
        if "torch._dynamo" in sys.modules and any(map(_core.recognise, self._reached)):
            for function in self._functions:
                for is_text, name in _scan(function.__code__)[1]:
                    found = name if is_text else function.__globals__.get(name)
                    if isinstance(found, str):
                        yield found

    def _declared_files(self, watch: Watch) -> Inputs:
        found: Inputs = {}
        for name in self.declared.files:
            pattern = os.fsencode(os.path.expanduser(name))
            if os.path.realpath(pattern) in credentials.files():
                _warn_of_credential(name)
            found |= inputs.measured(inputs.MATCHES + pattern)
            others = set()
            for path in inputs.matches_of(pattern):
                if watch.sorter.of(path) is PathKind.SECRET:
                    watch.read(path)
                elif watch.sorter.real(path) not in credentials.files():
                    others.add(path)
            found |= {inputs.FILE + p: value for p, value in digests.file_values(others).items()}
        return found

    def add_to_watch(self, watch: Watch) -> Inputs:
        """Have the watch treat declared and open files as read, and return the other inputs."""
        found = self.packages() | self._declared_files(watch)
        for name in filter(credentials.is_credential, self.declared.env):
            _warn_of_credential(name)
        for name in (*self.declared.env, *self._compiled_variables()):
            watch.variables.setdefault(os.fsencode(name), False)
        watch.look_up(name for each in self._functions for name in lookups.of_function(each))
        for held in self._held:
            path = os.fsencode(inputs.shown(held.path))
            if held.is_current:
                event = _outside.UPDATE if held.is_writable else _outside.READ
                watch.note(_outside.CONNECT if held.is_database else event, path)
            elif watch.counts(path):
                found[inputs.FILE + path] = digests.unknown()
        return found


def _warn_of_credential(name: str) -> None:
    warnings.warn(
        f"compiled_pickle: depends_on names {name}, which is a credential. Credentials "
        "never enter a cache's records, so a change in it goes unnoticed",
        stacklevel=2,
    )
