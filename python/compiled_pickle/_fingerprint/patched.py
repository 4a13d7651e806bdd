"""Finds what the user has patched onto a library's classes and modules.

The user's code is known by its file. A value, or another library's function, is known by comparing
it with the bytecode that defines the class or module.
"""

import enum
import functools
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from .. import _core
from .._attributes import dict_of, is_dunder
from .._torch.parts import is_tensor_or_module
from .library_code import Binding, Definition, definition_of
from .origins import Origin, is_standard, is_users_class, is_users_function, module_origin

_ATOMS = (str, bytes, int, float, bool, type(None))
#: The classes of settings that are more than Python's own data, by their dotted names.
_SETTINGS = frozenset({"torch.dtype", "torch.device", "numpy.generic", "numpy.ndarray"})
_MAX_WRAPPERS = 4
_MAX_SCANS = 4096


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


def _is_mock(value: object) -> bool:
    mock = dict_of(sys.modules.get("unittest.mock")).get("NonCallableMock", ())
    return issubclass(type(value), mock)


def mock_answers(value: object) -> dict[str, Any]:
    """Return a mock's configured answers, which are all of it that can be hashed."""
    if not _is_mock(value):
        return {}
    unset = sys.modules["unittest.mock"].DEFAULT
    names = ("return_value", "side_effect", "wraps")
    given = {name: dict_of(value).get(f"_mock_{name}") for name in names}
    return {name: each for name, each in given.items() if each is not unset and not _is_mock(each)}


def _is_users_instance(value: object) -> bool:
    return is_users_class(type(value)) or _is_mock(value)


def users_code_in(value: Any, depth: int = _MAX_WRAPPERS) -> Iterator[Any]:
    """The user's functions, classes, instances and mocks that the value is, or that it wraps."""
    if type(value) in _ATOMS or issubclass(type(value), ModuleType):
        return
    if issubclass(type(value), type):
        if is_users_class(value):
            yield value
    elif is_users_function(value) if type(value) is FunctionType else _is_users_instance(value):
        yield value
    elif depth > 0:
        for part in wrapped_by(value):
            yield from users_code_in(part, depth - 1)


def users_functions(objects: Iterable[Any]) -> list[FunctionType]:
    return [each for each in objects if type(each) is FunctionType and is_users_function(each)]


def holds_users_code(value: Any) -> bool:
    return any(True for _ in users_code_in(value))


def _is_data(value: object) -> bool:
    return type(value) in (*_ATOMS, tuple, list, dict) or is_tensor_or_module(value)


def _is_setting(value: object) -> bool:
    names = (f"{base.__module__}.{base.__name__}" for base in type(value).__mro__)
    return issubclass(type(value), enum.Enum) or not _SETTINGS.isdisjoint(names)


def _differs(value: Any, literal: Any) -> bool:
    """Whether a value differs from its literal. Entries that other modules may have added do not
    count."""
    if type(value) is not type(literal):
        return True
    if type(literal) is dict:
        return any(key not in value or _differs(value[key], each) for key, each in literal.items())
    if type(literal) in (list, tuple):
        compared = value[: len(literal)] if type(literal) is list else value
        return len(compared) != len(literal) or any(map(_differs, compared, literal))
    return repr(value) != repr(literal) if type(literal) in _ATOMS else bool(value != literal)


def _is_other_setting(value: object, path: tuple[str, ...], namespace: Mapping[str, Any]) -> bool:
    """Whether `value` has replaced the setting at `path`, such as `torch.float32`."""
    found = namespace.get(path[0])
    for name in path[1:]:
        found = dict_of(found).get(name) if issubclass(type(found), ModuleType) else None
    return _is_setting(found) and found is not value


def _is_swapped(name: str, value: Any, bindings: list[Binding], names: Mapping[str, Any]) -> bool:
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


def _is_added(owner: Any, name: str, value: object, definition: Definition) -> bool:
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
    definitions = filter(None, (definition_of(str(base.__module__)) for base in owner.__mro__))
    return not any(each.changes(name) for each in definitions)


def _module_name_of(owner: Any) -> Any:
    return dict_of(owner)["__name__"] if isinstance(owner, ModuleType) else owner.__module__


def _is_replaced(owner: Any, name: str, value: object, is_read: bool) -> bool:
    def is_setting() -> bool:
        return type(value) is not owner and _is_setting(value)  # an enum makes its own members

    is_module = isinstance(owner, ModuleType)
    is_plain = not is_dunder(name) and (_is_data(value) or callable(value) or is_setting())
    if not is_plain and type(value) is not functools.partialmethod:
        return False
    home = _module_name_of(owner)
    definition = definition_of(home)
    if definition is None:
        return False
    by_name = definition.bindings("" if is_module else owner.__qualname__)
    bindings = by_name.get(name, [])
    if not bindings:
        can_matter = bool(by_name) and (is_read or not is_module)
        return can_matter and _is_added(owner, name, value, definition)
    if any(each.is_import for each in bindings):
        return False
    if all(each.constant for each in bindings):
        constants = [each.constant[0] for each in bindings]
        if any(type(value) is type(c) and repr(value) == repr(c) for c in constants):
            return False
        # The library's own changes are its memos, unless the user's code reads them.
        return is_read or not (name.startswith("_") or definition.changes(name))
    if all(each.literal for each in bindings):
        is_other = all(each.literal[0] and _differs(value, each.literal[0]) for each in bindings)
        is_other = is_other and (is_read or not name.startswith("_")) and not definition.edits(name)
    elif all(each.path for each in bindings) and is_setting():
        namespace = dict_of(sys.modules.get(home))
        is_other = all(_is_other_setting(value, each.path, namespace) for each in bindings)
    else:
        is_other = _is_swapped(name, value, bindings, dict_of(owner))
    return is_other and not definition.changes(name)


def _has_other_defaults(owner: Any, function: object) -> bool:
    """Whether it is a function of the owner's module whose constant defaults were replaced."""
    if type(function) is not FunctionType or not function.__defaults__:
        return False
    home, code = _module_name_of(owner), function.__code__
    definition = definition_of(home) if function.__globals__.get("__name__") == home else None
    holder, _, name = function.__qualname__.rpartition(".")
    bindings = definition.bindings(holder).get(name, ()) if definition else ()
    written = next((each.defaults for each in bindings if each.line == code.co_firstlineno), ())
    # Where a later default is computed, the tuple that was found is only the first of them.
    given = function.__defaults__
    return bool(written) and _differs(given, written) and _differs(given[0], written)


def _is_imported(owner: Any, value: object) -> bool:
    """Whether the library's module itself imports the value, from a package of the user's."""
    module = getattr(value, "__module__", None) if callable(value) else None
    if not isinstance(owner, ModuleType) or not isinstance(module, str):
        return False
    definition = definition_of(_module_name_of(owner))
    names = definition.code.co_names if definition else ()
    return any(name.partition(".")[0] == module.partition(".")[0] for name in names)


def is_patched(owner: Any, name: str, value: object, *, is_read: bool = False) -> bool:
    """Whether the user has put `value` there. `is_read` says that the user's code reads it."""
    if holds_users_code(value):
        can_matter = callable(value) or is_read or not name.startswith("_")
        return can_matter and not _is_imported(owner, value)
    return _is_replaced(owner, name, value, is_read)


def _is_public(module: str) -> bool:
    return not is_standard(module) and "._" not in module


class Scan(NamedTuple):
    values: tuple[Any, ...]  # each function is followed by its defaults
    patched: list[str]
    changed_defaults: list[str]
    modules: list[ModuleType]  # the libraries' public modules among the values
    classes: list[type]  # those that a module defines


_scans: dict[tuple[int, bool], Scan] = {}


def scan(owner: Any, *, compares_values: bool) -> Scan:
    """Find the patches on a library's class or module. The result is cached until that changes."""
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
    compared = items if compares_values else ()
    changed_defaults = [name for name, value in compared if _has_other_defaults(owner, value)]
    values = (
        part
        for _, value in items
        for part in ((value, value.__defaults__) if type(value) is FunctionType else (value,))
    )
    classes = [value for _, value in items if issubclass(type(value), type)]
    own = [cls for cls in classes if cls.__module__ == namespace.get("__name__")]
    found = Scan(tuple(values), patched, changed_defaults, modules, own)
    _scans[id(owner), compares_values] = found
    return found
