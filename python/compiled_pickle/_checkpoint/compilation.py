"""Records, as plain data, what is compiled in a model, and compiles another model the same way."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import FunctionType
from typing import Any

from .. import _core
from .._pickling import lazy
from .._torch import parts, state_dicts
from .._torch.names import CHILDREN, IN_PLACE

#: The key in a module's entry of the state dict's metadata. See docs/contributing/formats.md.
KEY = "compiled_pickle"
_WRAPPER, _IN_PLACE, _METHOD = "wrapper", "in place", "method"


def _plain(value: Any) -> Any:
    """Return plain data as it is, and anything else as a list of its name, which loads refuse."""
    if type(value) is dict:
        return {name: _plain(item) for name, item in value.items()}
    if value is None or type(value) in (str, bool, int, float):
        return value
    named = value if hasattr(value, "__qualname__") else type(value)
    return [f"{named.__module__}.{named.__qualname__}"]


def _entry(shape: str, record: _core.Record, **extra: str) -> dict[str, Any]:
    return {"shape": shape, "kind": record.kind, "arguments": _plain(record.arguments), **extra}


def entries_of(module: Any) -> Iterator[dict[str, Any]]:
    if (found := _core.recognise(module)) and found[0].kind != "eager":
        yield _entry(_WRAPPER, found[0])
        return
    for name, record, method in parts.compiled_bound_methods(module):
        if method.__self__ is module and name == IN_PLACE:
            yield _entry(_IN_PLACE, record)
        elif method.__self__ is module and method.__func__ is getattr(type(module), name, None):
            yield _entry(_METHOD, record, name=name)


def _compile_method(module: Any, name: str, record: _core.Record) -> None:
    if not _core.recognise(method := getattr(module, name)):
        vars(module)[name] = lazy.lazy_function(record, method)


def _compile_in_place(module: Any, record: _core.Record) -> None:
    if not _core.recognise(vars(module).get(IN_PLACE)):
        lazy.compile_in_place(record, module)


def _wrap_child(parent: Any, name: str, record: _core.Record) -> None:
    children = vars(parent)[CHILDREN]
    if not _core.recognise(children[name]):
        children[name] = _core._module(record, children[name])


def _step(model: Any, path: str, entry: Any, version: Any) -> Callable[[], None] | None:
    """Validate one entry, and return the function that applies it, or None if none is needed."""
    match entry:
        case {"shape": str(shape), "kind": kind, "arguments": arguments}:
            record = _core._safe_record(version, kind, arguments)
        case _:
            raise pickle.UnpicklingError("malformed compile record: it has no shape or arguments")
    parent, name, module = None, "", model
    for name in filter(None, path.split(".")):
        parent = parts.innermost(module)
        module = state_dicts.children_of(parent).get(name)
        if module is None:  # strict=False allows it, and strict=True reports its keys
            return None
    if record.kind == "eager":
        return None
    if shape == _WRAPPER and parent is not None:
        return partial(_wrap_child, parent, name, record)
    if shape == _WRAPPER:  # the caller holds the model itself, so no wrapper can take its place
        if _core.recognise(module):
            return None
        return partial(_compile_method, module, "forward", record)
    module = parts.innermost(module)
    if shape == _IN_PLACE:
        return partial(_compile_in_place, module, record)
    method = entry.get("name")
    is_named = shape == _METHOD and isinstance(method, str) and not method.startswith("__")
    if is_named and isinstance(getattr(type(module), method, None), FunctionType):
        return partial(_compile_method, module, method, record)
    raise pickle.UnpicklingError(
        f"malformed compile record: a {type(module).__name__} has no {shape!r} {method or ''}"
    )


def plan(model: Any, metadata: Mapping[str, Any]) -> list[Callable[[], None]]:
    """Return the steps that compile `model` as the metadata says, without running them. Each record
    is validated as under weights_only=True."""
    steps = []
    for path, local in metadata.items():
        noted = local.get(KEY, {"version": 1, "compiled": []})
        if not (isinstance(noted, dict) and isinstance(noted.get("compiled"), list)):
            raise pickle.UnpicklingError(f"malformed compile record at {path!r}")
        try:
            steps += [
                _step(model, path, entry, noted.get("version")) for entry in noted["compiled"]
            ]
        except pickle.UnpicklingError as error:
            raise pickle.UnpicklingError(
                f"cannot compile {path or 'the model'}: {error}"
            ) from error
    return [step for step in steps if step is not None]
