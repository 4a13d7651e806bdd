"""Attaches a `Note` to each compilation, in which the other hooks collect what it produces."""

import contextlib
import contextvars
import dataclasses
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from ..._core import Record
from ..._torch import records

FEATURE = "kernels"
_NOTE = "_compiled_pickle_note"  # on a CompileContext, which a lazy backward pass is given again


@dataclasses.dataclass(eq=False)
class Graph:
    """One frame as Dynamo compiled it for one kind of input, with its backward pass."""

    frame: str
    has_grad: bool
    threads: int
    gpu: str | None = None  # the architecture, if it runs on one
    is_kept: bool = False
    #: Inductor's and AOTAutograd's cache entries: generated source, but nothing built from it.
    artifacts: set[tuple[str, str, bytes]] = dataclasses.field(default_factory=set)
    #: Each C++ kernel's shared library, by a digest of its source and flags. It is read from disk
    #: only once the graph is to be kept.
    libraries: dict[str, Path | bytes] = dataclasses.field(default_factory=dict)
    #: Which sizes of each input Dynamo took to be dynamic.
    sizes: dict[str, Any] = dataclasses.field(default_factory=dict)
    #: The file of each Triton kernel's best configuration, or its content once that is read.
    tunings: dict[str, Path | bytes] = dataclasses.field(default_factory=dict)
    # These are as in a stored graph. See `_kernels/bundle.py`.
    gpu_name: str = ""
    triton: str = ""
    signature: str = ""
    is_bound_to_threads: bool = False
    toolchain: str = ""
    #: What `skip_tracing` stores of it, or a function that takes this graph and works that out.
    stored_frame: Any = None


@dataclasses.dataclass(eq=False)
class Note:
    """What is known of one compilation. It lives for as long as Dynamo keeps the code."""

    graph: Graph
    candidates: list[Graph]  # the loaded graphs that this one may turn out to be
    is_on_cpu: bool = False  # Inductor has been given it, and it uses no other device
    #: What its record knows of its kernels, if some were loaded for it.
    kernels: Any = None
    loaded: list[Graph] = dataclasses.field(default_factory=list)  # the candidates, at first

    def __call__(self) -> None:
        """Do nothing. A note is among Dynamo's cleanup hooks only to be dropped with them."""


_given = contextvars.ContextVar[Note | None]("compiled_pickle.note", default=None)

#: Takes a record, its original and a new note. Returns the loaded graphs that may serve it.
Observer = Callable[[Record, Any, Note], list[Graph]]


def compiling_for() -> tuple[Record, Any] | None:
    """Return the record and the original of the wrapper whose call is being compiled."""
    from torch._dynamo import eval_frame

    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "compile_wrapper" and frame.f_globals is vars(eval_frame):
            record, original = records.record_of(frame.f_locals["self"]), frame.f_locals["fn"]
            if getattr(original, "__globals__", {}).get("__name__", "").endswith("external_utils"):
                original = getattr(original, "__wrapped__", original)
            return record and (record, original)
        frame = frame.f_back
    return None


def _compile_context() -> Any:
    import torch

    return torch._guards.CompileContext.try_get()


def current() -> Note | None:
    """Return the note of the compilation under way."""
    return getattr(_compile_context(), _NOTE, None)


@contextlib.contextmanager
def given(note: Note) -> Iterator[None]:
    """Supply the note of a compilation that no call has led to."""
    token = _given.set(note)
    try:
        yield
    finally:
        _given.reset(token)


def begin(output: Any, observer: Observer) -> None:
    """Give a note to the compilation that has made the `OutputGraph`, unless it has one."""
    import torch

    context = _compile_context()
    if context is not None and _given.get() is not None:
        setattr(context, _NOTE, _given.get())
    if context is not None and current() is None and (found := compiling_for()):
        frame, has_grad = output.code_options["co_name"], torch.is_grad_enabled()
        note = Note(Graph(frame, has_grad, torch.get_num_threads()), [])
        loaded = observer(*found, note)
        note.candidates = [g for g in loaded if (g.frame, g.has_grad) == (frame, has_grad)]
        note.loaded = note.candidates
        setattr(context, _NOTE, note)
    if (running := current()) is not None:
        output.cleanups.append(running)
