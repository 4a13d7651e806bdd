"""The user's classes and functions that a run finds by name, as `torch.load` and `eval` do."""

import re
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from .. import _core
from .._attributes import dict_of
from .._fingerprint.bytecode import nested_codes
from .._fingerprint.origins import Origin, is_users_class, module_origin
from .._fingerprint.patched import holds_users_code
from .._torch.names import is_global_mark
from .digests import digest, digest_in, unknown
from .values import value_digest


def _name(module: str, attribute: str) -> bytes:
    return f"{'__main__' if module == '__mp_main__' else module}.{attribute}".encode()


def of_pickle(module: Any, qualname: Any) -> Iterator[bytes]:
    """Yield the user's global that a pickle names. A module that is not imported yet is left out,
    as it will count by its source."""
    if type(qualname) is str and module in sys.modules and module_origin(module) <= Origin.USER:
        yield _name(module, qualname.partition(".")[0])


def of_eval(code: CodeType, caller: FrameType) -> Iterator[bytes]:
    """Yield the caller's globals that evaluated code names."""
    module = caller.f_globals.get("__name__")
    if type(module) is str and dict_of(sys.modules.get(module)) is caller.f_globals:
        names = {name for inner in nested_codes(code) for name in inner.co_names}
        yield from (_name(module, name) for name in names if name in caller.f_globals)


def of_function(function: FunctionType) -> Iterator[bytes]:
    """Yield the globals that it may find by `sys.modules[__name__]`, or `@name` in pandas."""
    namespace, module = function.__globals__, function.__globals__.get("__name__")
    if type(module) is not str or dict_of(sys.modules.get(module)) is not namespace:
        return
    for code in nested_codes(function.__code__):
        if {"modules", "__name__"} <= {*code.co_names}:
            yield from (_name(module, name) for name in _definitions(namespace))
        if not {"query", "eval"}.isdisjoint(code.co_names):
            text = " ".join(each for each in code.co_consts if type(each) is str)
            named = re.findall(r"@(\w+)", text)
            yield from (_name(module, name) for name in named if name in namespace)


def _definitions(namespace: dict[str, Any]) -> Iterator[str]:
    """The user's classes and functions, other than those that are running, as `main` is."""
    running = {frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())}
    for name, value in list(namespace.items()):
        if type(value) is FunctionType:
            is_wanted = holds_users_code(value) and value.__code__ not in running
        else:
            is_wanted = issubclass(type(value), type) and is_users_class(value)
        if is_wanted and not is_global_mark(name):
            yield name


def digest_of(name: bytes) -> bytes:
    module, _, attribute = name.decode().rpartition(".")
    if attribute not in (namespace := dict_of(sys.modules.get(module))):
        return digest_in(unknown())
    try:
        return digest(value_digest(namespace[attribute]).encode())
    except _core.FingerprintError:
        return digest_in(unknown())
