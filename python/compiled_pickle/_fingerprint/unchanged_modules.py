"""Proves, where it can, that an imported module still holds just what its source says.

It can prove that of functions, plain classes, literals and imports, and of nothing else.
"""

import ast
import builtins
import importlib.util
import sys
from collections.abc import Container
from types import CodeType, FunctionType
from typing import Any

from .._attributes import dict_of, is_dunder
from .bytecode import nested_codes
from .sources import Source, Wanted

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_METHOD_KINDS = {"staticmethod": staticmethod, "classmethod": classmethod}
_ATOMS = (str, bytes, int, float, complex, bool, type(None))
_MISSING = object()


def _is_same(value: Any, literal: Any) -> bool:
    if type(value) is not type(literal):
        return False
    if type(value) is dict:
        return _is_same([*value.items()], [*literal.items()])
    if type(value) in (list, tuple):
        return len(value) == len(literal) and all(map(_is_same, value, literal))
    if type(value) is set:
        return all(type(member) in _ATOMS for member in value) and value == literal
    return repr(value) == repr(literal)


def _is_literal(value: object, node: ast.expr | None) -> bool:
    try:
        return node is not None and _is_same(value, ast.literal_eval(node))
    except (ValueError, TypeError):
        return False


class _Checker:
    def __init__(self, source: Source, namespace: dict[str, Any]) -> None:
        self.codes, self.namespace = list(nested_codes(source.code)), namespace

    def is_function(self, value: Any, node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
        for decorator in node.decorator_list:
            if type(value) is not _METHOD_KINDS.get(getattr(decorator, "id", "")):
                return False
            value = getattr(value, "__func__", None)
        if type(value) is not FunctionType or value.__globals__ is not self.namespace:
            return False
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        nodes = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
        first_line = min(each.lineno for each in [node, *node.decorator_list])
        return (
            (value.__code__.co_name, value.__code__.co_firstlineno) == (node.name, first_line)
            and value.__code__ in self.codes
            and not vars(value)
            and len(defaults) == len(nodes)
            and all(map(_is_literal, defaults, nodes))
        )

    def resolve(self, node: ast.expr) -> object:
        if isinstance(node, ast.Attribute):
            return dict_of(self.resolve(node.value)).get(node.attr, _MISSING)
        name = getattr(node, "id", "")
        return self.namespace.get(name, vars(builtins).get(name, _MISSING))

    def is_class(self, value: Any, node: ast.ClassDef) -> bool:
        if type(value) is not type or node.decorator_list or node.keywords:
            return False
        if list(value.__bases__) != ([self.resolve(base) for base in node.bases] or [object]):
            return False
        return value.__name__ == node.name and all(
            any(self.gives(each, name, member) for each in node.body)
            for name, member in vars(value).items()
            if not is_dunder(name) or (type(member) is FunctionType and "annotate" not in name)
        )

    def is_import(self, node: ast.Import | ast.ImportFrom, name: str, value: object) -> bool:
        for alias in node.names:
            if isinstance(node, ast.Import):
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                if (alias.asname or module) == name and sys.modules.get(module) is value:
                    return True
            elif (alias.asname or alias.name) == name:
                relative = "." * node.level + (node.module or "")
                module = importlib.util.resolve_name(relative, self.namespace.get("__package__"))
                return dict_of(sys.modules.get(module)).get(alias.name, _MISSING) is value
        return False

    def gives(self, node: ast.stmt, name: str, value: object) -> bool:
        """Whether this statement gives the name this value."""
        if isinstance(node, _FUNCTIONS):
            return node.name == name and self.is_function(value, node)
        if isinstance(node, ast.ClassDef):
            return node.name == name and self.is_class(value, node)
        if isinstance(node, ast.Import | ast.ImportFrom):
            return self.is_import(node, name, value)
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            is_target = any(getattr(target, "id", None) == name for target in targets)
            return is_target and _is_literal(value, node.value)
        return False


def is_pristine(
    source: Source,
    namespace: dict[str, Any],
    names: dict[str, Any],
    needed: Wanted,
    excused: Container[str],
) -> bool:
    """Whether each needed global, of those in `names` and not `excused`, matches the source."""
    if not isinstance(source.code, CodeType):
        return False
    checker = _Checker(source, namespace)
    for name in (names.keys() | source.binds) - {"__doc__"}:
        if (needed is not None and name not in needed) or name in excused:
            continue
        binding = [statement.node for statement in source.statements if name in statement.binds]
        if name not in names:
            # A name under `if __name__ == "__main__"` is never bound. Any other was deleted.
            if not all(isinstance(node, ast.If) for node in binding):
                return False
        elif len(binding) != 1 or not checker.gives(binding[0], name, names[name]):
            return False
    return True
