"""Makes a digest of a callable's architecture, without its weights.

Dynamo compiles for code and not for objects, so a second instance of a model runs the first one's
graphs and compiles nothing itself. Graphs are therefore looked up by architecture. A wrong
match can only make a pickle larger or a start slower.
"""

import functools
from types import FunctionType, MethodType
from typing import Any

from .. import _core
from .._fingerprint.digests import fingerprint
from .._torch import parts


def _members(values: Any, depth: int) -> tuple[Any, ...]:
    return tuple(_outline(value, depth - 1) for value in values)


def _module_outline(module: Any) -> tuple[Any, ...]:
    """Describe a module by its class and tensors. Dynamo shares a graph between modules that differ
    in a plain attribute which it did not read, such as a layer's index, so those are left out."""
    tables = (module._parameters, module._buffers)  # their iterators cost ten times as much
    tensors = {id(each): each for table in tables for each in table.values() if each is not None}
    return (
        type(module).__qualname__,
        getattr(getattr(type(module), "forward", None), "__code__", None),
        _members(tensors.values(), 2),
    )


def _outline(value: Any, depth: int = 5) -> Any:
    value = parts.innermost(value)
    if value is None or type(value) in (int, float, str, bool):
        return value
    if depth == 0:
        return type(value).__qualname__
    if parts.is_module(value):
        modules = (module for module in value.modules() if not _core.recognise(module))
        return tuple(map(_module_outline, modules))
    if parts.is_tensor_or_module(value):
        is_lazy = "Uninitialized" in type(value).__name__
        return str(value.dtype), None if is_lazy else str(value.shape)
    if isinstance(value, MethodType):
        owner = _outline(value.__self__, depth - 1)
        is_call = parts.is_module_call(value) or (
            parts.is_module(value.__self__)
            and value.__func__ is getattr(type(value.__self__), "forward", None)
        )
        return owner if is_call else (owner, _outline(value.__func__, depth - 1))
    if isinstance(value, FunctionType):
        cells = (cell for cell in value.__closure__ or () if not repr(cell).endswith("empty>"))
        return value.__code__, _members((cell.cell_contents for cell in cells), depth)
    if isinstance(value, functools.partial):
        return _members((value.func, *value.args, *value.keywords.values()), depth)
    if type(value) is tuple:
        return _members(value[:20], depth)
    if type(value) is dict:
        return _members((item for key in list(value)[:50] for item in (key, value[key])), depth)
    if callable(value) and not isinstance(value, type):
        own = getattr(value, "__dict__", {})
        return type(value).__qualname__, getattr(value, "__name__", ""), _outline(own, depth - 1)
    return type(value).__qualname__


def signature(record: _core.Record, original: Any) -> str:
    try:
        return fingerprint((_outline(record.arguments), _outline(original)))
    except Exception:  # this runs within every compilation, which an odd class must not stop
        return fingerprint(type(original).__qualname__)
