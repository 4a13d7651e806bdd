"""What counts in the standard library's objects that pickle refuses or takes too literally."""

import functools
import weakref
from operator import attrgetter
from typing import Any

from .._attributes import attributes_of, slots_of
from .rules import IGNORE, Method, Rule, Rules, UnreadableError, state, unreadable


def _fields(*names: str) -> Rule:
    return state(attrgetter(*names), is_value=True)


def _wrapper_fields(*names: str) -> Rule:
    return _fields(*names)._replace(omits_attributes=True)


def _partial_attributes(partial: Any) -> dict[str, Any]:
    """Read a partial by reducing it. Reading `__dict__` would create it, and change the pickle."""
    reduced: Any = functools.partial.__reduce__(partial)
    function, args, keywords, own = reduced[2]
    slots = slots_of(partial, type(partial).__mro__)
    return {**(own or {}), **slots, "func": function, "args": args, "keywords": keywords}


def _enum_attributes(member: Any) -> dict[str, Any]:
    own = {k: v for k, v in vars(member).items() if not (k.startswith("_") and k.endswith("_"))}
    mixin: Any
    for mixin in (int, float, str):  # a __new__ may give the member another value than its own
        if issubclass(type(member), mixin) and mixin.__ne__(member, member.value) is not False:
            own["data"] = mixin.__repr__(member)
    return {**own, "name": member.name, "value": member.value}


def _cell_state(cell: Any) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


def _file_state(file: Any) -> tuple[Any, ...]:
    """Return an open file's path, mode and position. Its contents do not count."""
    name, mode = file.name, getattr(file, "mode", None)
    if file.closed or not file.readable() or name == "<stdin>":
        return name, mode
    if not isinstance(name, str) or not file.seekable():
        raise UnreadableError("it reads from something that is not a named file")
    try:
        return name, mode, getattr(file, "encoding", None), file.tell()
    except OSError as error:  # a text file that is being iterated over
        raise UnreadableError(f"its position is not known: {error}") from error


def _pool_state(pool: Any) -> Any:
    """Return how a thread pool starts its workers. Its threads and queue affect no result."""
    names = ("_initializer", "_initargs", "_create_worker_context")  # the last from Python 3.14
    return tuple(vars(pool).get(name) for name in names)


def _set_attributes(members: Any) -> dict[str, Any]:
    return {**attributes_of(members), "members": frozenset(members)}


def proxied(proxy: Any) -> Any:
    """Return a weak proxy's referent, which is the owner of any method that the proxy hands out."""
    return proxy.__repr__.__self__


_DESCRIPTOR = _fields("__objclass__", "__name__")
_MAPPING = state(lambda mapping: dict(mapping.items()))

RULES: Rules = {
    **dict.fromkeys(
        [
            "_thread.lock",
            "_thread.RLock",
            "threading.Condition",
            "threading.Semaphore",
            "asyncio.locks.Lock",
            "multiprocessing.synchronize.SemLock",
            "multiprocess.synchronize.SemLock",
            "filelock:BaseFileLock",
            "logging.Logger",
            "logging.LoggerAdapter",
        ],
        IGNORE,
    ),
    f"{__package__}.paths.Together": Rule(Method.STATE, tuple, counts_as=tuple),
    "builtins.property": _fields("fget", "fset", "fdel"),
    "builtins.staticmethod": _wrapper_fields("__func__"),
    "builtins.classmethod": _wrapper_fields("__func__"),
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
    "functools.cached_property": _wrapper_fields("func"),
    # Pickle leaves out the attributes of these, and of their subclasses.
    **dict.fromkeys(
        ["collections.defaultdict", "collections.Counter", "datetime.date", "decimal.Decimal"],
        Rule(omits_attributes=True),
    ),
    "concurrent.futures.thread.ThreadPoolExecutor": state(_pool_state),
    # It keeps what it has been evaluated to.
    "typing.ForwardRef": _fields("__forward_arg__"),
    "annotationlib.ForwardRef": _fields("__forward_arg__"),
    "unittest.mock.NonCallableMock": unreadable("a mock makes up its attributes as they are read"),
    "enum.Enum": Rule(Method.ATTRIBUTES, _enum_attributes, is_value=True),
    "pathlib:PurePath": state(str, is_value=True),
    "_struct.Struct": _fields("format"),
    "_io.TextIOWrapper": state(_file_state),
    "_io.BufferedReader": state(_file_state),
    "_io.BufferedWriter": state(_file_state),
    "_io.BufferedRandom": state(_file_state),
    "_io.FileIO": state(_file_state),
    f"{weakref.ref.__module__}.{weakref.ref.__qualname__}": state(lambda ref: ref(), is_value=True),
    f"{weakref.ProxyType.__module__}.{weakref.ProxyType.__qualname__}": state(proxied),
    f"{weakref.CallableProxyType.__module__}.{weakref.CallableProxyType.__name__}": state(proxied),
    "weakref.WeakKeyDictionary": _MAPPING,
    "weakref.WeakValueDictionary": _MAPPING,
    "_weakrefset.WeakSet": state(frozenset),
}
