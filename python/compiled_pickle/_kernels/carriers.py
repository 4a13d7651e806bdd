"""Kernels for compiled functions that a pickle names without holding.

Stored pickles name `load_carrier` and `load_function`.
"""

from importlib import import_module
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any

from .. import _core
from .._core import Record
from .._pickling.inspection import compiled_parts
from .._torch import parts
from .._torch.names import CARRIER
from . import store
from .store import kernels_of


class _Carrier:
    """Takes along the kernels of a function that a pickle refers to only by name: a method that is
    decorated in its class, or a compiled function under a decorator."""

    def __init__(self, records: list[Record]) -> None:
        self.records = records

    def __reduce__(self) -> tuple[Any, ...]:
        names = [list(kernels_of(record).signatures) for record in self.records]
        return load_carrier, (self.records, names)

    def __deepcopy__(self, memo: object) -> "_Carrier":
        return self


def load_carrier(records: list[Record], names: list[list[str]]) -> _Carrier:
    for record, signatures in zip(records, names, strict=True):
        kernels = kernels_of(record)
        for name in signatures:
            kernels.signatures[name] = None
            store.carry(name, kernels.loaded)
            if kernels.replay is not None:
                store.carried_frames[name] = record
    return _Carrier(records)


def load_function(module: str, qualname: str, carrier: _Carrier) -> Any:
    function = attrgetter(qualname)(import_module(module))
    vars(function)[CARRIER] = carrier
    return function


def reduce_carrying(function: FunctionType, by_reference: Any) -> Any:
    """Pickle a function by its name and its carrier, which the name alone would lose."""
    try:
        named = attrgetter(function.__qualname__)(import_module(function.__module__))
    except (AttributeError, ImportError):
        return NotImplemented
    if named is not function or (by_reference is not None and not by_reference(function)):
        return NotImplemented
    return load_function, (function.__module__, function.__qualname__, vars(function)[CARRIER])


def _hidden_records(value: Any) -> list[Record]:
    """Return the records of compiled functions that a pickle of `value` may only name."""
    functions = []
    if isinstance(value, FunctionType):
        if parts.wraps_compiled(value) and not _core.recognise(value):
            functions = [value]
    elif not isinstance(value, MethodType):
        functions = list(parts.compiled_methods(value).values())
    return [part.record for function in functions for part in compiled_parts(function)]


def attach(obj: Any) -> None:
    for _, value in parts.reached_from(obj):
        if records := _hidden_records(value):
            vars(value)[CARRIER] = _Carrier(records)
