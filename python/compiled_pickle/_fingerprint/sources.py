"""Reads a module of the user's without importing it: its code, and what each name depends on."""

import ast
import dataclasses
import functools
import importlib.machinery
import importlib.util
import os
import pkgutil
import sys
import warnings
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from types import CodeType
from typing import Any, NamedTuple

from .._attributes import dict_of
from .rules import UnreadableError

#: The names that are taken from a module. None stands for all.
Wanted = frozenset[str] | None

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Import(NamedTuple):
    module: str  # with the leading dots of a relative import
    wanted: Wanted
    bound_to: str | None  # the global that it defines, if that is all that it is for


@dataclasses.dataclass
class Statement:
    node: ast.stmt
    binds: set[str]
    mentions: set[str]
    imports: list[Import]


def _imports(node: ast.AST, is_global: bool) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            yield Import(alias.name, None, name if is_global else None)
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        for alias in node.names:
            if alias.name == "*":
                yield Import(module, None, None)
            else:
                name = alias.asname or alias.name
                yield Import(module, frozenset([alias.name]), name if is_global else None)


def _statement(node: ast.stmt) -> Statement:
    inner = list(ast.walk(node))
    is_definition = isinstance(node, _DEFINITIONS)
    names = [each for each in inner if isinstance(each, ast.Name)]
    imports = [found for each in inner for found in _imports(each, not is_definition)]
    mentions = {name.id for name in names}
    if isinstance(node, _DEFINITIONS):
        binds = {node.name}
    else:
        binds = {name.id for name in names if not isinstance(name.ctx, ast.Load)}
        binds |= {each.name for each in inner if isinstance(each, _DEFINITIONS)}
        binds |= {found.bound_to for found in imports if found.bound_to}
    return Statement(node, binds, mentions, imports)


class Source:
    """A module's code. A file that does not compile counts as its bytes."""

    def __init__(self, text: bytes | str | CodeType) -> None:
        self.code: Any = text
        self.statements: list[Statement] = []
        if isinstance(text, CodeType):
            return
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the import itself will give them
                tree = ast.parse(text)
                self.code = compile(tree, "<source>", "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            return
        self.statements = [_statement(node) for node in tree.body]

    @functools.cached_property
    def binds(self) -> set[str]:
        return set().union(*(statement.binds for statement in self.statements))

    def needed_for(self, wanted: Wanted) -> Wanted:
        """Return the globals on which the wanted ones may depend."""
        if wanted is None:
            return None
        needed = set(wanted if wanted <= self.binds else wanted | {"__getattr__"})
        size = 0
        while size != len(needed):
            size = len(needed)
            for statement in self.statements:
                # One that binds nothing, such as `table[key] = value`, may change what it mentions.
                if not needed.isdisjoint(statement.binds or statement.mentions):
                    needed |= statement.mentions
        return frozenset(needed) if needed.isdisjoint({"globals", "eval", "exec"}) else None

    def imports(self, needed: Wanted) -> Iterator[tuple[Import, bool]]:
        """Yield every import at any depth, and whether a needed global depends on it."""
        for statement in self.statements:
            for found in statement.imports:
                names = {found.bound_to} if found.bound_to else statement.binds
                is_star = not names and bool(needed)
                yield found, needed is None or is_star or not needed.isdisjoint(names)


_parsed = functools.lru_cache(maxsize=1024)(Source)


def source_of(spec: ModuleSpec) -> Source:
    """Return a module's source. The file is read each time, as its date may miss a quick edit."""
    if not spec.has_location:  # a namespace package
        return _parsed("")
    if str(spec.origin).endswith(".py") and os.path.isfile(str(spec.origin)):
        with open(str(spec.origin), "rb") as file:
            return _parsed(file.read())
    loader: Any = spec.loader
    for method in ("get_source", "get_code"):
        if hasattr(loader, method) and (text := getattr(loader, method)(spec.name)) is not None:
            return _parsed(text)
    raise UnreadableError(f"the source of the module {spec.name} cannot be read")


def find_spec(name: str) -> ModuleSpec | None:
    """Do as `importlib.util.find_spec` does, without importing the parent packages."""
    if isinstance(spec := dict_of(sys.modules.get(name)).get("__spec__"), ModuleSpec):
        return spec
    parent, _, last = name.rpartition(".")
    if not parent:
        return None if name in sys.modules else importlib.util.find_spec(name)
    folders = _folders_of(parent)
    return importlib.machinery.PathFinder.find_spec(last, folders) if folders else None


def _folders_of(package: str) -> list[str]:
    if "__path__" in dict_of(sys.modules.get(package)):
        return list(dict_of(sys.modules[package])["__path__"])
    spec = find_spec(package)
    return list(spec.submodule_search_locations or ()) if spec else []


def submodules_of(package: str) -> Iterable[str]:
    found = pkgutil.iter_modules(_folders_of(package), f"{package}.")
    return sorted(module.name for module in found if not module.name.endswith(".__main__"))
