"""Turns each frame that Dynamo compiles into plain data, which holds none of the user's objects."""

import builtins
import dis
import functools
import itertools
import pickle
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch

from ..._kernels.inductor import notes
from ..._torch.names import is_global_mark
from .. import UnsupportedError, code, compiled_frames, linking, runtime
from ..content_guards import Contents
from ..linking import Link
from ..payload import Frame
from ..steps import GLOBALS, Steps
from . import compilations, folded_calls, graphs
from . import trace as tracing
from .assumptions import Assumptions, called_names
from .compilations import Compilation
from .guards import Guards
from .lookups import Lookups
from .sources import NotReachedError, Sources, is_dropped, is_dynamos_code, is_dynamos_module, links
from .trace import Trace

#: A tensor that lies no further than this from a parameter is checked before the model is.
_INPUT_DEPTH = 2


def is_inline(frame_code: CodeType) -> bool:
    """Whether this is the wrapper that torch.compile puts around what Dynamo would skip."""
    return is_dynamos_code(frame_code) and (frame_code.co_name, frame_code.co_freevars) == (
        "inner",
        ("fn",),
    )


def _only_moves_values(function: FunctionType) -> bool:
    """Whether Dynamo made the function just to rearrange the interpreter's stack."""
    is_dynamos = str(function.__globals__.get("__name__")).startswith("torch._dynamo")
    return is_dynamos and not (function.__code__.co_names or function.__closure__)


def _read_through_variables(bytecode: CodeType, name: str) -> Iterator[str]:
    """Yield the attributes that are read of a global which Dynamo keeps in local variables."""
    holders = {name}
    steps = (s for s in dis.get_instructions(bytecode) if s.opname not in ("COPY", "EXTENDED_ARG"))
    for load, use in itertools.pairwise(steps):
        if load.opname.startswith(("LOAD_GLOBAL", "LOAD_FAST")) and load.argval in holders:
            if use.opname == "STORE_FAST":
                holders.add(use.argval)
            elif use.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                yield use.argval
            else:
                raise UnsupportedError("its bytecode passes on a module of Dynamo's")
        elif load.opname == "STORE_FAST" and load.argval in holders and use.opname == "LOAD_ATTR":
            yield use.argval  # of the copy that stayed on the stack


class _Bytecode:
    """Finds the globals that Dynamo has added for its bytecode, and for the code that resumes after
    a graph break."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.scope = scope
        self.links: dict[str, Link] = {}
        self.written: list[int] = []
        self.backward: Callable[[], Any] | None = None
        self.stand_ins: set[str] = set()
        self.resumes: list[str] = []
        self.objects: list[Any] = []  # among its constants

    def frozen(self, bytecode: CodeType) -> code.Frozen:
        if "_create_nested_fn" in bytecode.co_names:
            raise UnsupportedError("a function that it defines outlives it, or a graph break")
        for name, *attributes in code.global_reads(bytecode):
            if not (is_global_mark(name) and name in self.scope):
                continue
            if is_dynamos_module(value := self.scope[name]):
                for member in attributes[:1] or _read_through_variables(bytecode, name):
                    self._stand_in(name, member)
            elif name not in self.links:
                self.links[name] = self._link(name, value)
        return code.Frozen.of(bytecode, self._constant)

    def _constant(self, value: Any) -> Any:
        if runtime.is_constant(value):
            return value
        if type(value) is FunctionType and _only_moves_values(value):
            return code.Function(code.Frozen.of(value.__code__))
        self.objects.append(value)
        return code.Found(len(self.objects) - 1)

    def _stand_in(self, name: str, member: str) -> None:
        if member not in linking.STAND_INS:
            raise UnsupportedError(f"its bytecode calls Dynamo's {member}")
        self.links.setdefault(name, ("namespace", {}))[1][member] = ("stand_in", member)
        self.stand_ins.add(member)

    def _link(self, name: str, value: Any) -> Link:
        if isinstance(value, ModuleType):
            return "module", runtime.name_of(value)
        if value is vars(builtins):
            return ("builtins",)
        has_graph = any(each.startswith("__compiled_fn") for each in self.links)
        if name.startswith("__compiled_fn") and not has_graph:
            compiled = graphs.of(value)
            self.written, self.backward = compiled.written, compiled.backward
            return compiled.link
        if name.startswith("__resume_at") and type(value) is FunctionType:
            resume = value.__code__
            if resume.co_name == "_make_fn":  # the code has free variables, and is given a closure
                resume = graphs.cells_of(value)["code"]
            self.resumes.append(compiled_frames.digest(resume))
            count, frozen = len(self.objects), self.frozen(resume)
            if len(self.objects) == count:
                return "resume", frozen, compiled_frames.digest(resume)
        raise UnsupportedError(f"its bytecode uses {name.strip('_0123456789')}")


def _names_in(trace: Trace, output: Any) -> Iterator[str]:
    """Yield every name that the frame may have looked up on an object or a class."""
    yield from called_names(trace)
    yield from trace.uses.names()
    for each in output.traced_code:
        for nested in code.with_nested(each):
            yield from nested.co_names
            yield from code.names_read(nested)
        yield each.co_name
    for source in {*trace.sourced, *(guard.originating_source for guard in trace.guards)}:
        for link in links(source):
            if type(name := getattr(link, "member", None) or getattr(link, "index", None)) is str:
                yield name


def _is_input(guard: Any) -> bool:
    chain = links(guard.originating_source)
    is_near = len(chain) <= _INPUT_DEPTH and type(chain[-1]).__name__ == "LocalSource"
    return is_near and guard.create_fn_name() == "TENSOR_MATCH"


def _add_all(guards: Guards, listed: list[Any]) -> list[Any]:
    """Translate guards. Return the ones that must wait, as no step reaches their object yet."""
    left = []
    for guard in listed:
        try:
            guards.add(guard)
        except NotReachedError:
            left.append(guard)
    return left


def _steps(frame_code: CodeType, output: Any, trace: Trace, found: _Bytecode) -> Steps:
    """Write all the checks of a frame. Those of its inputs come first, as they fail most often."""
    names = (*code.parameters(frame_code), *frame_code.co_freevars)
    steps = Steps([output.global_scope, *map(output.local_scope.get, names)])
    traced = {id(function): function for function, _ in trace.inlined}
    traced = {key: each for key, each in traced.items() if not is_dynamos_code(each.__code__)}
    unguarded = {*trace.sourceless, *(id(f) for f, source in trace.inlined if source is None)}
    contents = Contents(steps, set(_names_in(trace, output)), traced, unguarded)
    sources = Sources(contents, names, output.global_scope)
    sources.reads_by_position = "dict_keys_getitem" in found.stand_ins
    guards, assumptions = Guards(sources, output), Assumptions(sources, trace)
    listed = sorted(output.guards, key=lambda guard: guard.sort_key())
    listed += [guard for guard in trace.guards if is_dropped(guard.originating_source)]

    guards.check_global_state()
    if not is_inline(frame_code):
        contents.scope(steps.identify(GLOBALS), frame_code)
    _add_all(guards, list(filter(_is_input, listed)))
    guards.check_tensors()
    left = _add_all(guards, listed)
    assumptions.values_read()
    assumptions.reach_inlined()
    assumptions.graph_calls()
    contents.finish_classes()
    assumptions.traced_code(frame_code, output.traced_code)
    for guard in left:
        guards.add(guard)
    for source in output.guard_on_key_order:
        if not sources.is_dynamos(source):
            guards.check_order(source)
    objects = list(map(sources.of_object, found.objects))
    assumptions.values_without_source()
    folded_calls.FoldedCalls(sources, trace).add()
    if any("autocast" in name for name in contents.names):
        folded_calls.autocast_defaults(sources)
    lookups = Lookups(sources, trace)
    lookups.containers()
    lookups.attributes()
    lookups.derived_tensors(list(guards.tensors))
    assumptions.hooks()
    read = {name for each in output.traced_code for name in code.names_read(each)}
    contents.finish(read | trace.uses.names())
    guards.check_tensors()
    shapes = (g.code_list or () for g in listed if g.create_fn_name() == "SHAPE_ENV")
    guards.check_shapes(list(dict.fromkeys(each for listed in shapes for each in listed)))
    inputs = output.export_metadata.graph_input_idx_to_local_source
    guards.check_memory([inputs[index] for index in found.written])
    steps.finish(objects)
    return steps


def _check_settings(frame_code: CodeType, output: Any) -> None:
    if is_dynamos_code(frame_code) and not is_inline(frame_code):
        raise UnsupportedError("it is a function of Dynamo's")
    if torch._inductor.config.freezing or torch._dynamo.convert_frame._bytecode_hooks:
        raise UnsupportedError("its weights are frozen, or a hook may change its bytecode")
    if output.saved_tensors_hooks_subgraph_names:
        raise UnsupportedError("hooks on saved tensors are compiled into it")
    if (
        output.torch_function_mode_stack
        or output.functorch_layers
        or output.dual_level >= 0
        or output.current_device is not None
    ):
        raise UnsupportedError("it ran under a mode, a default device or a transform")


def _translate(
    compilation: Compilation, frame_code: CodeType, bytecode: CodeType, output: Any
) -> None:
    trace, found = tracing.of(output.tracing_context), _Bytecode(output.global_scope)
    if trace.faults:
        raise UnsupportedError(trace.faults[0])
    frozen = found.frozen(bytecode)
    steps = _steps(frame_code, output, trace, found)
    compilation.check(trace, steps)
    body = pickle.dumps((frozen, found.links, tuple(steps.rows)))
    if any(pickle.encode_long(address) in body for address in trace.addresses):
        raise UnsupportedError("it keeps or looks up an id(), which differs in every process")
    reason = output.compile_subgraph_reason
    compilation.backward = found.backward
    compilation.frame = compilation.about()._replace(
        resumes=tuple(found.resumes),
        breaks_in_callee=bool(reason.graph_break and len(reason.user_stack) > 1),
        body=body,
    )


def _about(name: str, frame_code: CodeType, arguments: str) -> Frame:
    digest = compiled_frames.INLINE if is_inline(frame_code) else compiled_frames.digest(frame_code)
    return Frame(name, digest, arguments)


def name_of_frame(frame_code: CodeType, original: Any) -> str:
    """Name what the user compiled, and the function within it if that is another one."""
    owner = getattr(original, "__self__", None)
    model = owner if isinstance(owner, torch.nn.Module) else original
    name = getattr(model, "__qualname__", type(model).__qualname__)
    if is_inline(frame_code):
        return name
    function = getattr(frame_code, "co_qualname", frame_code.co_name)  # Python 3.11 and later
    return (
        function if name in (function, function.rpartition(".")[0]) else f"{name} (in {function})"
    )


def _capture(
    compilation: Compilation, frame_code: CodeType, bytecode: CodeType, output: Any
) -> None:
    if (note := notes.current()) is None or output.export:
        return
    compilation.graph, compilation.guard_count = note.graph, len(output.guards)
    functions = (name for name in bytecode.co_names if name.startswith("__compiled_fn"))
    compilation.function = output.global_scope.get(next(functions, None))
    try:
        if compilation.about is None and (found := notes.compiling_for()):
            arguments = compiled_frames.arguments_of(found[0])
            compilation.about = functools.partial(
                _about, name_of_frame(frame_code, found[1]), frame_code, arguments
            )
            if found[0].arguments.get("backend", "inductor") != "inductor":
                raise UnsupportedError("its backend is not Inductor")
        _check_settings(frame_code, output)
        if compilation.is_captured:
            with torch._C.DisableTorchFunction():
                _translate(compilation, frame_code, bytecode, output)
    except Exception as error:
        compilation.error = error


def capture_frame(
    build_guards: Callable[..., Any], /, self: Any, code: CodeType, *args: Any, **kwargs: Any
) -> Any:
    built = build_guards(self, code, *args, **kwargs)
    output = self.tracer_output.output_graph
    if (compilation := compilations.current.get()) is not None:
        _capture(compilation, code, self.bytecode, output)
    tracing.forget(output.tracing_context)
    return built
