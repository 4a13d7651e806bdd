"""The outside inputs that a value names, which are known before it runs."""

import dis
import functools
import inspect
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from ... import _core, _outside
from ..._fingerprint.origins import Origin, file_origin
from . import credentials, digests, held_files, inputs, lookups, packages
from .declarations import Declared, declared_on
from .digests import NO_STAMP, digest
from .indirect import Indirect
from .inputs import Inputs
from .places import is_dotenv
from .watch import Watch

_PLAIN_TYPES = frozenset({str, bytes, int, float, bool, tuple, list, dict, set, frozenset})


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@functools.lru_cache(maxsize=4096)
def _scan(code: CodeType) -> tuple[frozenset[str], frozenset[tuple[bool, str]]]:
    """The modules that the code imports, and the variables that it spells out. Each of those is
    a text, or else the name of a global."""
    imported, variables = set(), set()
    level, is_lookup = [0, 0], False
    for each in _instructions(code):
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


class Named:
    """Takes the objects that a fingerprint reached."""

    def __init__(self, reached: Iterable[Any]) -> None:
        self._reached = [each for each in reached if type(each) not in _PLAIN_TYPES]
        self.declared = Declared()
        for declared in filter(any, map(declared_on, self._reached)):
            self.declared |= declared
        self._held = held_files.among(self._reached)
        self.indirect = Indirect(self._users_functions())

    def context(self) -> dict[str, str]:
        """A record that was made for other declarations or open files is of no use."""
        lists = {
            "depends_on": [repr(self.declared)] if any(self.declared) else [],
            "open files": sorted({inputs.shown(held.path) for held in self._held}),
            "subclasses": self.indirect.subclasses(self._reached),
        }
        return {name: digest(repr(each).encode()).hex() for name, each in lists.items() if each}

    def _users_functions(self) -> Iterator[FunctionType]:
        for each in self._reached:
            if type(each) is FunctionType and file_origin(each.__code__.co_filename) <= Origin.USER:
                yield each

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

    def packages(self) -> Inputs:
        imported = {name for each in self._users_functions() for name in _scan(each.__code__)[0]}
        modules = imported.union(name for name in self._modules() if isinstance(name, str))
        names = {*filter(None, map(packages.name_of_module, modules)), *self.declared.packages}
        # The function may do without one for now, and use it once it is installed.
        names.update(name.partition(".")[0] for name in filter(packages.is_missing, imported))
        keys = sorted(inputs.PACKAGE + os.fsencode(name) for name in names)
        return {key: inputs.measure(key) + NO_STAMP for key in keys}

    def _compiled_variables(self) -> Iterator[str]:
        """Compiled code has a variable's value built in, and does not read it again."""
        if "torch._dynamo" in sys.modules and any(map(_core.recognise, self._reached)):
            for function in self._users_functions():
                for is_text, name in _scan(function.__code__)[1]:
                    found = name if is_text else function.__globals__.get(name)
                    if isinstance(found, str):
                        yield found

    def _declared_files(self) -> Inputs:
        """These count even if they look like logs."""
        found = {}
        for name in self.declared.files:
            pattern = os.fsencode(os.path.expanduser(name))
            if credentials.is_file(pattern):
                _warn_of_credential(name)
                continue
            found[inputs.MATCHES + pattern] = inputs.measure(inputs.MATCHES + pattern) + NO_STAMP
            values = digests.file_values(inputs.matches_of(pattern))
            for path, value in values.items():
                key = (inputs.DOTENV if is_dotenv(os.path.basename(path)) else inputs.FILE) + path
                found[key] = value if key[:1] == inputs.FILE else inputs.measure(key) + NO_STAMP
        return found

    def tell(self, watch: Watch) -> Inputs:
        """Tell the watch of what it is to treat as read, and return the other inputs."""
        found = self.packages() | self._declared_files()
        for name in self.declared.env:
            if credentials.is_credential(os.fsencode(name), os.fsencode(os.environ.get(name, ""))):
                _warn_of_credential(name)
        for name in (*self.declared.env, *self._compiled_variables()):
            watch.variables.setdefault(os.fsencode(name), False)
        watch.look_up(
            name for each in self._users_functions() for name in lookups.of_function(each)
        )
        for held in self._held:
            path = os.fsencode(inputs.shown(held.path))
            if held.is_current:
                watch.note(_outside.CONNECT if held.is_database else _outside.UPDATE, path)
            elif watch.counts(path):
                found[inputs.FILE + path] = digests.unknown()
        return found


def _warn_of_credential(name: str) -> None:
    warnings.warn(
        f"compiled_pickle: depends_on names {name}, which looks like a credential. Credentials "
        "never enter a cache's records, so a change in it goes unnoticed",
        stacklevel=2,
    )
