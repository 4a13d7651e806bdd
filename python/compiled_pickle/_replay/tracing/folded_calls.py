"""Asks again what Dynamo asked Python once, and then made a constant of.

Dynamo runs such a call itself and does not trace it, so nothing is known of what the call read.
"""

import abc
import re
import types
import typing
from collections.abc import Iterator
from typing import Any

import torch

from .. import UnsupportedError
from ..content_guards import is_data
from ..runtime import answer, ask_builtin, is_constant
from .sources import Sources, is_dropped, is_library
from .trace import Operand, Trace

#: Functions that ask about the process, such as `get_world_size` and `is_available`.
_QUERY = re.compile(r"_*(is|are|get|has|current)_.*|.*_(enabled|available|count)")
#: Queries whose answer the guards on global state fix, and which the frame may itself change.
_GUARDED_QUERY = re.compile(
    r".*(grad_|autocast|inference_mode|deterministic|torch_function|default_dtype|dynamic_layer).*"
)
#: `isinstance` with these goes by the bases of classes, and by what is registered with them.
_PLAIN_METACLASSES = (type, abc.ABCMeta)


def _classes_in(wanted: Any) -> Iterator[Any]:
    if type(wanted) is tuple or typing.get_origin(wanted) in (typing.Union, types.UnionType):
        for each in typing.get_args(wanted) or wanted:
            yield from _classes_in(each)
    else:
        yield typing.get_origin(wanted) or wanted


def _has_own_check(kind: Any) -> bool:
    bases = (base for base in type(kind).__mro__ if base not in _PLAIN_METACLASSES)
    return any({"__instancecheck__", "__subclasscheck__"} & vars(base).keys() for base in bases)


class FoldedCalls:
    """Adds the steps that make each such call again, and compare its result."""

    def __init__(self, sources: Sources, trace: Trace) -> None:
        self.sources, self.steps, self.trace = sources, sources.steps, trace

    def add(self) -> None:
        self._functions()
        for name, operands, result in self.trace.asked:
            if name in ("isinstance", "issubclass"):
                self._class_check(name, *operands)
            else:
                self._description(name, operands, result)
        for source, value in self.trace.sourced.items():
            if is_dropped(source):  # the standard library asks only to bound its own loops
                continue
            is_of_sys = type(value) is types.BuiltinFunctionType and value.__module__ == "sys"
            if is_of_sys and value.__name__ in ("getrecursionlimit", "get_int_max_str_digits"):
                self.steps.passes(self.sources.slot(source), "returns", (), {}, answer(value()))

    def _functions(self) -> None:
        from torch._dynamo.variables.torch import tracing_state_functions

        for function, args, kwargs, result in self.trace.folded:
            name = getattr(function, "__name__", "")
            is_installation = name in ("find_spec", "version")  # which is slow to ask about
            if not (is_installation or _QUERY.fullmatch(name)) or _GUARDED_QUERY.fullmatch(name):
                continue
            if function in tracing_state_functions():
                continue
            if not is_constant((args, tuple(kwargs.values()))):
                if name in ("get_rank", "get_world_size"):
                    raise UnsupportedError(f"it depends on {name} of a process group")
                continue
            slot = self._source_of(function)
            if slot is None or answer(function(*args, **kwargs)) != answer(result):
                raise UnsupportedError(f"it depends on the result of {name}")
            check = self.steps.known if is_installation else self.steps.passes
            check(slot, "returns", args, kwargs, answer(result))

    def _source_of(self, function: Any) -> int | None:
        found = (source for source, value in self.trace.sourced.items() if value is function)
        source = next((each for each in found if not self.sources.is_dynamos(each)), None)
        return self.sources.reached(function) if source is None else self.sources.slot(source)

    def _slot(self, operand: Operand) -> int | None:
        """Return an operand's slot, or None if the frame has made it itself."""
        if operand.source is None or self.sources.is_dynamos(operand.source):
            return self.steps.slot_of(operand.value)
        return self.sources.slot_if_any(operand.source)

    def _ask(self, name: str, slots: list[int]) -> str:
        gathered = self.steps.gather(slots)
        text = ask_builtin(name, self.steps.values[gathered])
        self.steps.passes(gathered, "answers", name, text)
        return text

    def _class_check(self, name: str, subject: Operand, wanted: Operand) -> None:
        """Repeat `isinstance` or `issubclass` if a protocol or a metaclass has its own check."""
        for kind in filter(_has_own_check, _classes_in(wanted.value)):
            slot = self._slot(subject)
            if slot is None and is_library(kind.__module__):
                continue  # torch's own checks go by the type, for what the frame has made
            if slot is None:
                raise UnsupportedError(f"it depends on how {kind.__name__} answers {name}()")
            self._ask(name, [slot, self.sources.of_object(kind)])

    def _description(self, name: str, operands: list[Operand], result: Any) -> None:
        """Repeat a call of `str`, `repr`, `format`, `dir`, `hash` or `id`, or refuse the frame."""
        value = operands[0].value
        if name == "id":
            raise UnsupportedError("it calls id(), whose result differs in every process")
        if name == "hash" and type(value) not in (bool, int, float):
            raise UnsupportedError("it calls hash(), whose result differs in every process")
        if is_data(value) or (isinstance(value, type) and is_library(value.__module__)):
            return
        slots = [slot for slot in map(self._slot, operands) if slot is not None]
        if len(slots) < len(operands) or self._ask(name, slots) != repr(result):
            raise UnsupportedError(f"it depends on {name}() of an object that it made or changed")


def autocast_defaults(sources: Sources) -> None:
    """Check autocast's dtypes, which torch's guard does not compare while it is off."""
    steps = sources.steps
    module = steps.module("torch")
    for device in ("cpu", "cuda"):
        slot = steps.read("attribute", module, "get_autocast_dtype")
        steps.passes(slot, "returns", (device,), {}, answer(torch.get_autocast_dtype(device)))
