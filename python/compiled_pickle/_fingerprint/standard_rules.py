"""What counts in the standard library's objects that pickle refuses or takes too literally."""

import weakref
from operator import attrgetter
from typing import Any

from .rules import IGNORE, Method, Rule, Rules, attributes_of, state


def _fields(*names: str) -> Rule:
    return state(attrgetter(*names), is_value=True)


def _partial_attributes(partial: Any) -> dict[str, Any]:
    return {
        **vars(partial),
        "func": partial.func,
        "args": partial.args,
        "keywords": partial.keywords,
    }


def _enum_attributes(member: Any) -> dict[str, Any]:
    own = {name: value for name, value in vars(member).items() if not name.endswith("_")}
    return {**own, "name": member.name, "value": member.value}


def _cell_state(cell: Any) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


def _file_state(file: Any) -> tuple[Any, ...]:
    """A file counts as its path does, with where it is read from. Its contents do not count."""
    name, mode = file.name, getattr(file, "mode", None)
    if file.closed or not file.readable() or name == "<stdin>":
        return name, mode
    if not isinstance(name, str) or not file.seekable():
        raise TypeError("it reads from something that is not a named file")
    return name, mode, getattr(file, "encoding", None), file.tell()


def _set_attributes(members: Any) -> dict[str, Any]:
    return {**attributes_of(members), "members": frozenset(members)}


def _proxied(proxy: Any) -> Any:
    """A proxy hides its referent, but hands out methods that are bound to it."""
    return proxy.__repr__.__self__


_DESCRIPTOR = _fields("__objclass__", "__name__")
_MAPPING = state(lambda mapping: dict(mapping.items()))

RULES: Rules = {
    **dict.fromkeys(
        [
            "_thread.lock",
            "_thread.RLock",
            "_thread._local",
            "threading.Condition",
            "threading.Semaphore",
            "asyncio.locks.Lock",
            "multiprocessing.synchronize.SemLock",
            "multiprocess.synchronize.SemLock",
            "filelock:BaseFileLock",
            "_contextvars.ContextVar",
            "logging.Logger",
            "logging.LoggerAdapter",
        ],
        IGNORE,
    ),
    "builtins.property": _fields("fget", "fset", "fdel"),
    "builtins.staticmethod": _fields("__func__"),
    "builtins.classmethod": _fields("__func__"),
    "builtins.instancemethod": _fields("__func__"),
    "builtins.method-wrapper": _fields("__self__", "__name__"),
    "builtins.super": _fields("__thisclass__", "__self__"),
    "builtins.slice": _fields("start", "stop", "step"),
    "builtins.getset_descriptor": _DESCRIPTOR,
    "builtins.member_descriptor": _DESCRIPTOR,
    "builtins.method_descriptor": _DESCRIPTOR,
    "builtins.classmethod_descriptor": _DESCRIPTOR,
    "builtins.wrapper_descriptor": _DESCRIPTOR,
    "builtins.cell": state(_cell_state),
    "builtins.set": Rule(Method.ATTRIBUTES, _set_attributes),
    "builtins.frozenset": Rule(Method.ATTRIBUTES, _set_attributes),
    "builtins.mappingproxy": _MAPPING,
    "builtins.dict_keys": state(tuple),
    "builtins.dict_values": state(tuple),
    "builtins.dict_items": state(tuple),
    "builtins.memoryview": state(lambda view: (view.format, view.shape, view.tobytes())),
    "functools.partial": Rule(Method.ATTRIBUTES, _partial_attributes),
    "functools.cached_property": _fields("func"),
    "functools._lru_cache_wrapper": state(lambda cached: cached.__wrapped__, is_value=True),
    "enum.Enum": Rule(Method.ATTRIBUTES, _enum_attributes, is_value=True),
    "pathlib:PurePath": state(str, is_value=True),
    "_struct.Struct": _fields("format"),
    "_io.TextIOWrapper": state(_file_state),
    "_io.BufferedReader": state(_file_state),
    "_io.BufferedWriter": state(_file_state),
    "_io.BufferedRandom": state(_file_state),
    "_io.FileIO": state(_file_state),
    f"{weakref.ref.__module__}.{weakref.ref.__qualname__}": state(lambda ref: ref(), is_value=True),
    f"{weakref.ProxyType.__module__}.{weakref.ProxyType.__qualname__}": state(_proxied),
    f"{weakref.CallableProxyType.__module__}.{weakref.CallableProxyType.__name__}": state(_proxied),
    "weakref.WeakKeyDictionary": _MAPPING,
    "weakref.WeakValueDictionary": _MAPPING,
    "_weakrefset.WeakSet": state(frozenset),
}
