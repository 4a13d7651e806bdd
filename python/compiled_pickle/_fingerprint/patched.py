"""Finds what the user has patched onto a library's classes and modules.

The user's code is known by its file. A value, or another library's function, is known by comparing
it with the bytecode that defines the class or module.
"""

import dis
import functools
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from .. import _core
from .._torch.parts import is_tensor_or_module
from .bytecode import Instruction, body_instructions, nested_codes, statements
from .origins import Origin, is_standard, is_users_class, is_users_function, module_origin
from .rules import dict_of, is_dunder

_ATOMS = (str, bytes, int, float, bool, type(None))
_MAX_WRAPPERS = 4
_MAX_SCANS = 4096


class _Binding(NamedTuple):
    """One statement that gives a name its value."""

    mentions: frozenset[str]
    constant: tuple[object, ...]  # holds the constant, if the statement assigns just that
    line: int | None  # of the function, if the statement is a def without decorators
    is_import: bool
    is_decorated: bool


def _binding(instructions: list[Instruction]) -> _Binding:
    *before, store = instructions
    arguments = [each.argval for each in before]
    codes = [each for each in arguments if isinstance(each, CodeType)]
    names = {each.opname for each in before}
    is_constant = (
        bool(before)
        and before[-1].opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        and "JUMP_FORWARD" not in names  # a conditional expression has two values
    )
    calls = [each.opname for each in before if each.opname != "PRECALL"][-2:]
    is_def = codes and codes[-1].co_name == store.argval and "FUNCTION" in before[-1].opname
    return _Binding(
        frozenset(each for each in arguments if isinstance(each, str)),
        (arguments[-1],) if is_constant else (),
        codes[-1].co_firstlineno if is_def and not before[-1].opname.startswith("CALL") else None,
        not names.isdisjoint({"IMPORT_FROM", "IMPORT_NAME"}),
        [name[:4] for name in calls] == ["CALL", "CALL"],
    )


class _Definition:
    """The bytecode of a library's module."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self._bindings: dict[str, dict[str, list[_Binding]]] = {}

    def bindings(self, qualname: str) -> dict[str, list[_Binding]]:
        """Those in the body of a class, or of the module if the name is empty."""
        if qualname not in self._bindings:
            bodies = [self.code]
            for name in filter(None, qualname.split(".")):
                constants = (each for body in bodies for each in body.co_consts)
                bodies = [c for c in constants if isinstance(c, CodeType) and c.co_name == name]
            found = self._bindings[qualname] = {}
            for each in (each for body in bodies for each in statements(body_instructions(body))):
                if each[-1].opname in ("STORE_NAME", "STORE_GLOBAL"):
                    found.setdefault(each[-1].argval, []).append(_binding(each))
        return self._bindings[qualname]

    def _mentioning(self, name: str) -> Iterator[CodeType]:
        codes = nested_codes(self.code)
        return (code for code in codes if name in code.co_names or name in code.co_consts)

    def mentions(self, name: str) -> bool:
        return any(self._mentioning(name))

    def changes(self, name: str) -> bool:
        """Whether the library itself assigns to a global or an attribute of this name."""
        return any(
            (each.argval == name and each.opname in ("STORE_GLOBAL", "STORE_ATTR"))
            or (each.argval == "setattr" and name in code.co_consts)
            for code in self._mentioning(name)
            for each in dis.get_instructions(code)
        )


@functools.lru_cache(maxsize=256)
def _definition(module: str) -> _Definition | None:
    loader = getattr(dict_of(sys.modules.get(module)).get("__spec__"), "loader", None)
    try:
        code = None if is_standard(module) or loader is None else loader.get_code(module)
    except (AttributeError, ImportError, OSError, SyntaxError):  # it has no source to compare with
        return None
    return code and _Definition(code)


def wrapped_by(value: Any) -> Iterable[Any]:
    if type(value) is FunctionType:
        cells = (cell for cell in value.__closure__ or () if not repr(cell).endswith("empty>"))
        return [cell.cell_contents for cell in cells]
    if issubclass(type(value), staticmethod | classmethod | MethodType):
        return [value.__func__, getattr(value, "__self__", None)]
    if issubclass(type(value), property):
        return [value.fget, value.fset]
    if issubclass(type(value), functools.partial | functools.partialmethod):
        return [value.func, *value.args, *value.keywords.values()]
    return [dict_of(value).get("__wrapped__")] if callable(value) else []


def users_code_in(value: Any, depth: int = _MAX_WRAPPERS) -> Iterator[Any]:
    """The user's functions, classes and instances that the value is, or that it wraps."""
    if type(value) in _ATOMS or issubclass(type(value), ModuleType):
        return
    if issubclass(type(value), type):
        yield from [value] if is_users_class(value) else ()
    elif is_users_function(value) if type(value) is FunctionType else is_users_class(type(value)):
        yield value
    elif depth > 0:
        for part in wrapped_by(value):
            yield from users_code_in(part, depth - 1)


def holds_users_code(value: Any) -> bool:
    return any(True for _ in users_code_in(value))


def _is_data(value: object) -> bool:
    return type(value) in (*_ATOMS, tuple, list, dict) or is_tensor_or_module(value)


def _is_swapped(name: str, value: Any, bindings: list[_Binding], names: Mapping[str, Any]) -> bool:
    """Whether another library function has taken the place of the one that was defined."""
    if type(value) in (functools.partial, functools.partialmethod):
        return not any(type(value).__name__ in each.mentions for each in bindings) and all(
            each.line or name in each.mentions for each in bindings
        )
    if type(value) not in (FunctionType, BuiltinFunctionType) or "<" in value.__qualname__:
        return False
    code = getattr(value, "__code__", None)
    if code and set(code.co_freevars) - {"__class__"}:  # libraries wrap one another's functions
        return False
    if code and all(each.line for each in bindings):
        return all(code.co_firstlineno != each.line for each in bindings)
    mentions = frozenset().union(*(each.mentions for each in bindings))
    return (
        value.__name__ not in {name, *mentions}
        and all(each.line or name in each.mentions for each in bindings)
        and not any(names.get(other) is value for other in mentions - {name})
    )


def _is_added(owner: Any, name: str, value: object, definition: _Definition) -> bool:
    """Whether the library never gives this class or module a value of this name."""
    if name.startswith("_") or not _is_data(value):
        return False
    if isinstance(owner, ModuleType):
        return not definition.mentions(name) and ("*",) not in definition.code.co_consts
    # A metaclass, a decorator or a base class may have put it there.
    if "__dataclass_fields__" in vars(owner) or type(owner).__module__ not in ("builtins", "abc"):
        return False
    is_decorated = any(
        each.is_decorated for each in definition.bindings("").get(owner.__name__, ())
    )
    if is_decorated and not any(map(holds_users_code, vars(owner).values())):
        return False
    definitions = filter(None, (_definition(str(base.__module__)) for base in owner.__mro__))
    return not any(each.changes(name) for each in definitions)


def _is_replaced(owner: Any, name: str, value: object, is_read: bool) -> bool:
    is_module = isinstance(owner, ModuleType)
    is_plain = not is_dunder(name) and (_is_data(value) or callable(value))
    if not is_plain and type(value) is not functools.partialmethod:
        return False
    definition = _definition(dict_of(owner)["__name__"] if is_module else owner.__module__)
    if definition is None:
        return False
    everything = definition.bindings("" if is_module else owner.__qualname__)
    bindings = everything.get(name, [])
    if not bindings:
        return (
            bool(everything)
            and (is_read or not is_module)
            and _is_added(owner, name, value, definition)
        )
    if any(each.is_import for each in bindings):
        return False
    if all(each.constant for each in bindings):
        constants = [each.constant[0] for each in bindings]
        if any(type(value) is type(c) and repr(value) == repr(c) for c in constants):
            return False
        # The library's own changes are its memos, unless the user's code reads them.
        return is_read or not (name.startswith("_") or definition.changes(name))
    return _is_swapped(name, value, bindings, dict_of(owner)) and not definition.changes(name)


def _is_imported(owner: Any, value: object) -> bool:
    """A library may import from a package that the user has checked out."""
    module = getattr(value, "__module__", None) if callable(value) else None
    if not isinstance(owner, ModuleType) or not isinstance(module, str):
        return False
    definition = _definition(dict_of(owner)["__name__"])
    names = definition.code.co_names if definition else ()
    return any(name.partition(".")[0] == module.partition(".")[0] for name in names)


def is_patched(owner: Any, name: str, value: object, *, is_read: bool = False) -> bool:
    """`is_read` says that the user's code reads this name itself."""
    if holds_users_code(value):
        return (callable(value) or is_read or not name.startswith("_")) and not _is_imported(
            owner, value
        )
    return _is_replaced(owner, name, value, is_read)


def _is_public(module: str) -> bool:
    return not is_standard(module) and "._" not in module


class _Scan(NamedTuple):
    values: tuple[Any, ...]
    patched: list[str]
    modules: list[ModuleType]  # the libraries' public modules among the values


_scans: dict[tuple[int, bool], _Scan] = {}


def scan(owner: Any, *, compares_values: bool) -> _Scan:
    """The patched names of a library's class or module. It is quick while nothing there changes."""
    known = _scans.get((id(owner), compares_values))
    if known is not None and _core.still_holds(owner, known.values):
        return known
    namespace = dict(vars(owner) if issubclass(type(owner), type) else dict_of(owner))
    namespace.pop("__slotnames__", None)
    items = namespace.items()
    patched = [
        name
        for name, value in items
        if isinstance(name, str)
        and (compares_values or holds_users_code(value))
        and is_patched(owner, name, value)
    ]
    modules = [
        value
        for _, value in items
        if issubclass(type(value), ModuleType)
        and module_origin(value) >= Origin.LIBRARY
        and _is_public(str(dict_of(value).get("__name__")))
    ]
    if len(_scans) >= _MAX_SCANS:
        _scans.clear()
    found = _Scan(tuple(value for _, value in items), patched, modules)
    _scans[id(owner), compares_values] = found
    return found
