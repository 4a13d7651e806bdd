"""Traces a frame again, when `skip_tracing` is asked for after the model has run.

Following a trace and translating its guards would add a fifth to every compilation. So a frame that
nobody has asked for only leaves a snapshot of its arguments and of torch's settings. Dynamo traces
it again from those, and runs nothing. The graph is then found in torch's caches.
"""

import collections
import contextlib
import contextvars
import dataclasses
import dis
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from types import CellType, CodeType
from typing import Any, NamedTuple

import torch

from ... import _patching
from ..._kernels.inductor import entries, notes
from .. import UnsupportedError, code, compiled_frames, log
from ..patches import SKIP_TRACING
from ..payload import Frame
from ..runtime import set_callback
from ..steps import Steps
from . import compilations, graphs
from .compilations import Compilation
from .snapshots import Gone, Restored, Snapshot
from .trace import Trace

#: A snapshot's size is kept in proportion to the compilation's.
_LEAST_VALUES, _VALUES_PER_GUARD = 256, 16
_ADVICE = "Call keep_kernels(model, skip_tracing=True) before the model runs"


@functools.cache
def _config_variables() -> frozenset[Any]:
    """Torch keeps each setting that has been changed in a context variable."""
    import torch._inductor.config
    import torch.fx.experimental._config

    configs = (
        *(torch._dynamo.config, torch._inductor.config, torch._functorch.config),
        *(torch.fx.experimental._config, torch.compiler.config),
    )
    return frozenset(entry.user_override for each in configs for entry in each._config.values())


def _autocast(device: str) -> Iterator[tuple[Callable[[], Any], Callable[[Any], Any]]]:
    for read, write in (
        (torch.is_autocast_enabled, torch.set_autocast_enabled),
        (torch.get_autocast_dtype, torch.set_autocast_dtype),
    ):
        yield functools.partial(read, device), functools.partial(write, device)


#: How to read and to write what Dynamo's guard on global state compares, apart from the GPU's.
_STATE: tuple[tuple[Callable[[], Any], Callable[[Any], Any]], ...] = (
    (torch.is_grad_enabled, torch._C._set_grad_enabled),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    (torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
    *_autocast("cpu"),
    *_autocast("cuda"),
)


class _Settings(NamedTuple):
    """Torch's configuration and global state, as they were when a frame was compiled."""

    config: dict[Any, Any]
    is_inference: bool
    state: tuple[Any, ...]

    @classmethod
    def now(cls) -> "_Settings":
        known = _config_variables()
        config = {
            each: value for each, value in contextvars.copy_context().items() if each in known
        }
        return cls(config, torch.is_inference_mode_enabled(), tuple(read() for read, _ in _STATE))

    def run(self, function: Callable[[], Any]) -> Any:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(self.is_inference))
            for (read, write), value in zip(_STATE, self.state, strict=True):
                if (present := read()) != value:
                    stack.callback(write, present)
                    write(value)
            context = contextvars.Context()
            for variable, value in self.config.items():
                context.run(variable.set, value)
            return context.run(function)


@contextlib.contextmanager
def _as_dynamos_callback() -> Iterator[None]:
    """Set Dynamo up as its callback would, but without what it has learnt of dynamic sizes."""
    from torch._dynamo import convert_frame, pgo

    callback = set_callback(None)
    with convert_frame.compile_lock:
        earlier = convert_frame.initial_global_state, pgo._CODE_STATE
        convert_frame.initial_global_state = torch._C._dynamo.guards.GlobalStateGuard()
        pgo._CODE_STATE = collections.defaultdict(pgo.CodeState)
        try:
            yield
        finally:
            convert_frame.initial_global_state, pgo._CODE_STATE = earlier
            set_callback(callback)


class _TwiceReachedError(UnsupportedError):
    """The frame leads both to a copy and, as through a global, to the object that it stands for."""


def _check(restored: Restored, root: dict[str, CellType], trace: Trace, steps: Steps) -> None:
    """Refuse a frame that was traced with something other than what it will be called with."""
    if any(type(value) is Gone for value in trace.sourced.values()):
        raise UnsupportedError(f"an object that it was called with no longer exists. {_ADVICE}")
    if any(steps.slot_of(each) is not None for each in restored.replaced):
        raise _TwiceReachedError
    # No guard says which functions share a cell, so a copy of one must not hide a write to it.
    copies = set(map(id, restored.copies.values()))
    closures = [
        zip(f.__code__.co_freevars, f.__closure__ or (), strict=True) for f, _ in trace.inlined
    ]
    cells = {
        (name, id(cell) in copies) for each in (root.items(), *closures) for name, cell in each
    }
    split = {name for name, is_copy in cells if is_copy and (name, False) in cells}
    if split and any(split & _written_cells(each) for each in trace.codes):
        raise UnsupportedError(f"it assigns to a variable that two functions share. {_ADVICE}")


def _written_cells(traced: CodeType) -> set[str]:
    steps = (step for each in code.with_nested(traced) for step in dis.get_instructions(each))
    return {step.argval for step in steps if step.opname in ("STORE_DEREF", "DELETE_DEREF")}


@functools.cache
def _parameters(compile_frame: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(compile_frame).parameters)


class Deferred:
    """A frame that has been compiled, and not captured. It keeps none of its arguments alive."""

    def __init__(
        self,
        done: Compilation,
        compile_frame: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        given = dict(zip(_parameters(compile_frame), args, strict=False)) | kwargs
        variables, closure = given["locals"], given["closure"] or ()
        self._names = tuple(variables)
        roots = (*variables.values(), *closure)
        self._snapshot = Snapshot(roots, _LEAST_VALUES + _VALUES_PER_GUARD * done.guard_count)
        self._settings = _Settings.now()
        self._compile = compile_frame
        self._given: dict[str, Any] = given
        self._given |= {"locals": None, "closure": None, "frame": None, "frame_state": {}}
        self._given |= {"cache_entry": None, "cache_entries": [], "cache_entries_for_reasons": []}
        self._given |= {"package": None, "convert_frame_box": None}
        self._about = done.about
        self._function = weakref.ref(done.function) if done.function else type(None)

    def __call__(self, graph: notes.Graph) -> Frame:
        """Return the frame of the graph, or why it cannot be stored."""
        try:
            if graph.gpu:
                raise UnsupportedError(graphs.ON_GPU)
            if torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack():
                raise UnsupportedError("it is being saved under a mode or a default device")
            needs_backward = self._has_backward() and not entries.has_autograd_entry(graph)
        except Exception as error:
            return compiled_frames.refused(self._about(), error)
        try:
            try:
                frame = self._trace(graph, needs_backward, as_they_were=True)
            except _TwiceReachedError:
                frame = self._trace(graph, needs_backward, as_they_were=False)
        except Exception as error:
            frame = compiled_frames.refused(self._about(), error)
        graph.stored_frame = frame  # to trace it at every save would be slow, and end the same way
        return frame

    def _has_backward(self) -> bool:
        """Whether the graph has a backward pass. Raises if it has one that has yet to run."""
        try:
            backward = graphs.of(self._function()).backward
        except Exception:  # it is gone, or the trace will say better why it cannot be stored
            return False
        return backward is not None and bool(backward())

    def _trace(self, graph: notes.Graph, needs_backward: bool, *, as_they_were: bool) -> Frame:
        _patching.announce(SKIP_TRACING)
        restored = Restored(self._snapshot, as_they_were=as_they_were)
        variables = dict(zip(self._names, restored.roots, strict=False))
        closure = tuple(restored.roots[len(self._names) :])
        cells = dict(zip(self._given["code"].co_freevars, closure, strict=True))
        again = Compilation(True, functools.partial(_check, restored, cells), about=self._about)
        # As a candidate, the first graph says which sizes are dynamic.
        scratch = dataclasses.replace(graph, artifacts=set(), libraries={}, sizes={}, tunings={})
        note = notes.Note(scratch, [graph])

        def trace() -> None:
            torch._dynamo.config.enable_compiler_collectives = False  # other ranks may not save
            if needs_backward:  # no cache holds it, and nothing will run it
                torch._functorch.config.force_non_lazy_backward_lowering = True
            with _as_dynamos_callback(), compilations.under_way(again), notes.given(note):
                self._compile(**self._given | {"locals": variables, "closure": closure})

        try:
            self._settings.run(trace)
        except Exception as error:
            reason = f"it could not be traced again ({error!r}). {_ADVICE}"
            raise UnsupportedError(reason) from error
        if again.error is not None:
            raise again.error
        if again.frame is None:
            raise UnsupportedError(f"it has changed since it ran. {_ADVICE}")
        if not needs_backward and entries.keys(scratch) - entries.keys(graph) and graph.artifacts:
            log.warning("%s has changed since it ran, and is stored as it is now", again.frame.name)
        graph.libraries = scratch.libraries | graph.libraries
        return compiled_frames.with_backward(again.frame, again.backward, graph)
