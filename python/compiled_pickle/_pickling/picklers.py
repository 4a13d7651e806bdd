"""Lets the standard library's picklers, and their subclasses, store compiled functions."""

import contextvars
import copyreg
import io
import pickle
from collections.abc import Callable
from types import MethodType
from typing import Any

from .. import _core
from .._patching import Target
from .._torch import parts
from . import shapes_spec
from .hooks import hook_for

#: For each patched class, the test of whether it stores a function by name. None if it always does.
_by_reference: dict[type, Callable[..., Any] | None] = {}

#: The records with unusual arguments that the running `Pickler.dump` has met.
_unusual_records: contextvars.ContextVar[list[_core.Record] | None] = contextvars.ContextVar(
    "compiled_pickle.unusual_records", default=None
)


def reducer_override(target: Target, by_reference: Callable[..., Any] | None = None) -> Any:
    """Return a `reducer_override` for a pickler class, which falls back on any that it hides."""
    _by_reference[target.owner] = by_reference
    own = vars(target.owner).get(target.name)
    return hook_for(target, _core.pickler_hook(by_reference, own, target.owner))


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    return value is None or isinstance(value, str | int | float)


def _unusual_arguments(record: _core.Record) -> dict[str, Any]:
    arguments = shapes_spec.made_picklable(record.arguments)
    return {name: value for name, value in arguments.items() if not _is_plain(value)}


def _trial_pickler(pickler: Any) -> Any:
    """Return a pickler like this one that writes nowhere, or None if none can be made."""
    try:
        trial = type(pickler)(io.BytesIO())
    except Exception:  # it has a constructor of its own
        return None
    for name in ("dispatch_table", "_recurse", "_byref"):  # the last two are dill's settings
        if hasattr(pickler, name):
            setattr(trial, name, getattr(pickler, name))
    return trial


def _blame_argument(pickler: Any, records: list[_core.Record], failure: Exception | None) -> None:
    """Pickle each argument on its own, and raise an error that names the first to fail. With a
    `failure` of the real pickler, an argument is blamed only if it fails in the same way."""
    token = _unusual_records.set([])
    try:
        for record in records:
            for name, value in _unusual_arguments(record).items():
                try:
                    if trial := _trial_pickler(pickler):
                        trial.dump(value)
                except Exception as error:
                    if failure is None or repr(error) == repr(failure):
                        raise pickle.PicklingError(
                            f"cannot pickle torch.compile's argument {name}={value!r}: {error}. "
                            "Define it at the top level of a module, or register the backend and "
                            "pass its name"
                        ) from failure or error
    finally:
        _unusual_records.reset(token)


def _reduce_record(pickler: Any, record: _core.Record) -> Any:
    if all(map(_is_plain, record.arguments.values())):
        return NotImplemented
    if (met := _unusual_records.get()) is not None:
        met.append(record)
    elif type(pickler) is pickle.Pickler:  # pickle.dumps(), whose errors we never see
        _blame_argument(pickler, [record], None)
    reduced: Any = record.__reduce__()
    loader, fields = reduced
    if loader is _core._record:
        fields = (*fields[:2], shapes_spec.made_picklable(record.arguments))
    return loader, fields


def _reduce_method(pickler: Any, method: MethodType) -> Any:
    """Reduce a method whose name does not lead to its function, as a compiled one's does not.
    Pickle would store the name, and the copy would find the eager function."""
    function, owner = method.__func__, method.__self__
    cls = owner if isinstance(owner, type) else type(owner)
    named = getattr(cls, getattr(function, "__name__", ""), None)
    if getattr(named, "__func__", named) is function:
        return NotImplemented
    return function.__get__, (owner,)


def _reduce_class_method(pickler: Any, method: MethodType) -> Any:
    """Store a class method of a torch class by name. dill and cloudpickle would store its function
    by value, but Dynamo knows some by identity, such as an autograd function's `apply`."""
    owner: Any = method.__self__
    name = getattr(method.__func__, "__name__", "")
    if not any(str(base.__module__).partition(".")[0] == "torch" for base in owner.__mro__):
        return NotImplemented
    home = next((base for base in owner.__mro__ if name in vars(base)), None)
    if home is None or getattr(vars(home)[name], "__func__", None) is not method.__func__:
        return NotImplemented
    patched = next((base for base in type(pickler).__mro__ if base in _by_reference), None)
    is_stored_by_name = _by_reference[patched] if patched else None
    if is_stored_by_name is None or not is_stored_by_name(home):
        return NotImplemented
    return getattr, (owner, name)


def _reduce_compiled_in_place(pickler: Any, module: Any) -> Any:
    """Keep `Module.compile()` where a reducer of the user's takes the place of nn.Module's."""
    cls: Any = type(module)
    reducer = getattr(pickler, "dispatch_table", copyreg.dispatch_table).get(cls)
    has_own = getattr(cls.__reduce_ex__, "function", None) is not _core.reduce_module
    writes_itself = isinstance(pickler, pickle._Pickler) and cls in pickler.dispatch
    if writes_itself or not (reducer or has_own):
        return NotImplemented
    # The C pickler does not reveal its protocol, and 2 suits every one that torch supports.
    reduced = reducer(module) if reducer else module.__reduce_ex__(getattr(pickler, "proto", 2))
    if reduced[0] is _core._in_place or reduced[0] is _core._in_place_from:
        return reduced
    return _core.keep_compiled(module, reduced)


def reduce_rare(pickler: Any, value: Any) -> Any:
    """Reduce the kinds of object that the hook in C leaves to Python."""
    if isinstance(value, MethodType):
        if isinstance(value.__self__, type) and not _core.recognise(value.__func__):
            return _reduce_class_method(pickler, value)
        return _reduce_method(pickler, value)
    if parts.is_module(value):
        return _reduce_compiled_in_place(pickler, value)
    return _reduce_record(pickler, value)


def _extended_override(pickler: Any) -> Any:
    """If the pickler has a `reducer_override` that hides ours, return one that asks both."""
    # Reading `__dict__` makes Python 3.11 slower at each of a pickler's attributes from then on.
    found = getattr(pickler, "reducer_override", None)
    if type(found) is MethodType and isinstance(found.__func__, _core.Hook):
        return None
    attributes = getattr(pickler, "__dict__", None)
    if attributes is None:
        return None
    for cls in type(pickler).__mro__:
        if "reducer_override" not in attributes:
            if cls in _by_reference:
                return None
            if "reducer_override" not in vars(cls):
                continue
            if cls.__module__.startswith("torch._"):  # it makes the keys of torch's own caches
                return None
        patched = next(base for base in type(pickler).__mro__ if base in _by_reference)
        ours = MethodType(_core.pickler_hook(_by_reference[patched], None, None), pickler)
        return _core.either_reducer(pickler.reducer_override, ours)
    return None


def dump(original: Callable[..., Any], pickler: Any, /, *args: Any, **kwargs: Any) -> Any:
    if extended := _extended_override(pickler):
        own = vars(pickler).get("reducer_override")
        vars(pickler)["reducer_override"] = extended
    records: list[_core.Record] = []
    token = _unusual_records.set(records)
    try:
        return original(pickler, *args, **kwargs)
    except Exception as error:
        _blame_argument(pickler, records, error)
        raise
    finally:
        _unusual_records.reset(token)
        if extended and vars(pickler).get("reducer_override") is extended:
            del vars(pickler)["reducer_override"]
            if own is not None:
                vars(pickler)["reducer_override"] = own


def check_c_pickler() -> None:
    """Raise unless the C pickler calls our `reducer_override`, whose error names the argument."""
    unpicklable = _core.Record("compile", {"backend": lambda: None})
    try:
        contextvars.Context().run(pickle.dumps, unpicklable)
    except Exception as error:
        if "torch.compile's argument" in str(error):
            return
    raise RuntimeError("this Python's pickler ignores reducer_override; use dill or cloudpickle")


#: Dynamo must not compile these when a compiled function pickles something.
UNTRACED = (dump, _extended_override)
