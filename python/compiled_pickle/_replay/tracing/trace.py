"""Notes what Dynamo reads while it traces a frame, since it does not guard all of that.

These wrappers are put in place when `skip_tracing` is first asked for, and act only for its frames.
They leave Dynamo's own errors as they are, and one of their own only keeps the frame from being
stored.
"""

import contextlib
import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch
from torch._guards import TracingContext

from ..._kernels.inductor import opaque
from .. import code
from . import compilations
from .sources import is_library
from .uses import Uses, is_known

Original = Callable[..., Any]

_TRACE = "_compiled_pickle_trace"  # on a TracingContext, of which each attempt has its own

#: Dynamo answers these by calling them on the real objects. By id, as not every callable hashes.
_ASKED = {id(each) for each in (str, repr, ascii, format, dir, hash, id, isinstance, issubclass)}


class Operand(NamedTuple):
    source: Any  # None if there is no path to it
    value: Any  # Dynamo's own variable, unless it is a constant or an object of the program's


@dataclasses.dataclass
class Trace:
    """What Dynamo did while it traced one frame."""

    #: The values that it found by a path from the frame, by their `Source`.
    sourced: dict[Any, Any] = dataclasses.field(default_factory=dict)
    #: The values that it had no path to, by id.
    sourceless: dict[int, Any] = dataclasses.field(default_factory=dict)
    #: The functions that it went through, each with its `Source` or None.
    inlined: list[tuple[FunctionType, Any]] = dataclasses.field(default_factory=list)
    #: All its guards, even those on the standard library's globals, which it then drops.
    guards: list[Any] = dataclasses.field(default_factory=list)
    #: Calls of torch's functions that it replaced by their result: function, args, kwargs, result.
    folded: list[tuple[Any, ...]] = dataclasses.field(default_factory=list)
    #: Such calls of built-in functions that call back into the program: name, operands, result.
    asked: list[tuple[str, list[Operand], Any]] = dataclasses.field(default_factory=list)
    #: The results of `id` that serve as keys, which is sound unless one outlives the frame.
    addresses: set[int] = dataclasses.field(default_factory=set)
    #: What its instructions did with the values that they took.
    uses: Uses = dataclasses.field(default_factory=Uses)
    #: The code that those instructions belong to.
    codes: set[CodeType] = dataclasses.field(default_factory=set)
    #: The functions that its graph calls, and the names of the methods.
    targets: list[Any] = dataclasses.field(default_factory=list)
    faults: list[str] = dataclasses.field(default_factory=list)


def of(context: Any) -> Trace:
    if _TRACE not in vars(context):
        vars(context)[_TRACE] = Trace()
    return vars(context)[_TRACE]


def forget(context: Any) -> None:
    """Drop the trace. It refers to the inputs, and a backward pass keeps its context alive."""
    vars(context).pop(_TRACE, None)


@contextlib.contextmanager
def _noting() -> Iterator[Trace]:
    context = TracingContext.try_get()
    trace = Trace() if context is None else of(context)
    try:
        yield trace
    except Exception as error:
        trace.faults.append(f"its tracing could not be followed ({error!r})")


def _if_captured(note: Original) -> Original:
    @functools.wraps(note)
    def noting(original: Original, /, *args: Any, **kwargs: Any) -> Any:
        compilation = compilations.current.get()
        if compilation is None or not compilation.is_captured:
            return original(*args, **kwargs)
        return note(original, *args, **kwargs)

    return noting


@_if_captured
def note_sourced(build: Original, /, self: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    with _noting() as trace:
        trace.sourced[self.source] = value
    return build(self, value, *args, **kwargs)


@_if_captured
def note_sourceless(create: Original, /, tx: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    with _noting() as trace:
        trace.sourceless[id(value)] = value
    return create(tx, value, *args, **kwargs)


@_if_captured
def note_guard(make: Original, /, *args: Any, **kwargs: Any) -> Any:
    guard = make(*args, **kwargs)
    with _noting() as trace:
        trace.guards.append(guard)
    return guard


@_if_captured
def note_inlined(build: Original, /, parent: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
    tracer = build(parent, func, *args, **kwargs)
    with _noting() as trace:
        variable = vars(func).get("vt", func)  # a generator function's wraps the plain one
        variable = vars(variable).get("im_func", variable)  # and so does a method's, in torch 2.16
        if (function := vars(variable).get("fn")) is not None:
            source = vars(variable).get("source_fn") or vars(variable).get("source")
            trace.inlined.append((getattr(function, "__func__", function), source))
    return tracer


@_if_captured
def note_folded(
    call: Original, /, self: Any, tx: Any, args: Any, kwargs: Any, *rest: Any, **others: Any
) -> Any:
    nodes = len(tx.output.graph.nodes)
    result = call(self, tx, args, kwargs, *rest, **others)
    with _noting() as trace:
        is_spec = self.value is importlib.util.find_spec  # whose result is an object
        is_folded = len(tx.output.graph.nodes) == nodes and (is_spec or is_known(result))
        if is_folded and all(map(is_known, (*args, *kwargs.values()))):
            given = tuple(each.as_python_constant() for each in args)
            named = {name: each.as_python_constant() for name, each in kwargs.items()}
            value = self.value(*given) if is_spec else result.as_python_constant()
            trace.folded.append((self.value, given, named, value))
    return result


def _operand(variable: Any) -> Operand:
    if not variable.is_realized():
        return Operand(variable.source, variable)
    variable = variable.realize()
    if variable.is_python_constant():
        return Operand(variable.source, variable.as_python_constant())
    return Operand(variable.source, vars(variable).get("value", variable))


@_if_captured
def note_builtin(
    call: Original, /, self: Any, tx: Any, args: Any, *rest: Any, **others: Any
) -> Any:
    if id(getattr(self, "fn", None)) not in _ASKED or not args:
        return call(self, tx, args, *rest, **others)
    with _noting() as trace:
        inlined = len(trace.inlined)
    result = call(self, tx, args, *rest, **others)
    with _noting() as trace:
        if len(trace.inlined) != inlined or not is_known(result):
            return result
        # Python and torch use an address only to notice what they have visited.
        is_memo = self.fn in (id, hash) and is_library(str(tx.f_globals.get("__name__")))
        if self.fn is id and (is_memo or code.uses_id_only_as_key(tx.f_code)):
            trace.addresses.add(result.as_python_constant())
        elif not is_memo:
            operands = list(map(_operand, args))
            trace.asked.append((self.fn.__name__, operands, result.as_python_constant()))
    return result


@_if_captured
def note_step(step: Original, /, self: Any, *args: Any, **kwargs: Any) -> Any:
    at, before = self.instruction_pointer, list(self.stack)
    after: list[Any] = []
    try:
        goes_on = step(self, *args, **kwargs)
        after = self.stack
        return goes_on
    finally:
        with _noting() as trace:
            if at is not None:
                trace.codes.add(self.f_code)
                trace.uses.instruction(self.instructions[at], before, after)


@_if_captured
def note_attribute(
    call: Original, /, self: Any, tx: Any, args: Any, *rest: Any, **others: Any
) -> Any:
    """Note the name that `getattr` or `hasattr` looks up, however it came to be called."""
    try:
        return call(self, tx, args, *rest, **others)
    finally:
        with _noting() as trace:
            if len(args) > 1 and is_known(args[1]):
                name = args[1].as_python_constant()
                if isinstance(name, str):
                    trace.uses.attribute(args[0], str.__str__(name))


@_if_captured
def note_graph(
    compile_graph: Original, /, self: Any, gm: Any, example_inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    with _noting() as trace:
        if opaque.reaches_other_code(gm, example_inputs):
            trace.faults.append(
                "its graph holds a custom operator, a tensor subclass or a function that Dynamo "
                "did not trace"
            )
        if opaque.addresses_storage(gm):
            trace.faults.append("its graph takes a storage offset, and no guard covers an input's")
        for module in gm.modules():
            for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
                if node.op in ("call_function", "call_method"):
                    trace.targets.append(node.target)
                elif node.op == "call_module" or (
                    node.op == "get_attr" and node.target not in dict(module.named_children())
                ):
                    trace.faults.append(f"its graph holds {node.target} itself, not as an input")
    return compile_graph(self, gm, example_inputs, *args, **kwargs)
