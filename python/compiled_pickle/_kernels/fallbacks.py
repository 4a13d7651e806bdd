"""What a loaded model does with a call that its frames or its kernels do not cover."""

import warnings
from collections.abc import Callable
from typing import Any

from .. import _patching
from .inductor import notes, uncovered
from .inductor.notes import Note
from .store import Kernels

_EAGER = "this host has no C++ compiler, so calls that the loaded kernels do not cover run eagerly"


def warn_of_tracing(kernels: Kernels) -> None:
    """Give the warning in `tracing_warning`, unless the model has had one. If the call may also
    have to run eagerly, the same warning says so."""
    if kernels.has_warned_of_tracing or not (message := kernels.tracing_warning):
        return
    kernels.has_warned_of_tracing = True
    if not kernels.has_warned_of_eager and not uncovered.has_compiler():
        kernels.has_warned_of_eager = True
        message += f". Also, {_EAGER}"
    warnings.warn(f"compiled_pickle: {message}", stacklevel=2)


def _warn_of_eager(kernels: Kernels) -> None:
    detail = f": {kernels.thread_fault}" if kernels.thread_fault else ""
    try:
        warn_of_tracing(kernels)
        if not kernels.has_warned_of_eager:
            kernels.has_warned_of_eager = True
            warnings.warn(f"compiled_pickle: {_EAGER}{detail}", stacklevel=2)
    except Warning as error:  # the user's filter has made it an error
        raise _patching.Intended from error


def _compiled(note: Note, build: Callable[[], Any]) -> Any:
    """Return what `build` makes, or None, with a warning, if it needs a compiler."""
    try:
        with uncovered.quiet_about_compiler():
            return build()
    except Exception as error:
        if not uncovered.is_for_want_of_compiler(error):
            raise
    _warn_of_eager(note.kernels)
    return None


def forward_or_eager(note: Note, module: Any, build: Callable[[], Any]) -> Any:
    """Compile a graph, or else return it to run eagerly. Dynamo caches either under its usual
    guards, so a failed build is not repeated."""
    if note.kernels is None or uncovered.has_compiler():
        return build()
    spare, shapes = uncovered.copy_of(module), uncovered.input_shapes(module)
    if (compiled := _compiled(note, build)) is not None:
        return compiled
    note.graph.artifacts.clear()
    uncovered.leave_to(note.loaded, shapes)
    return spare().forward


def backward_or_eager(build: Callable[..., Any], /, gm: Any, *args: Any, **kwargs: Any) -> Any:
    """Compile a backward graph, or else run it eagerly. Its forward graph may have had kernels."""
    from torch._functorch._aot_autograd.utils import make_boxed_func  # takes a list of inputs

    note = notes.current()
    if note is None or note.kernels is None or uncovered.has_compiler():
        return build(gm, *args, **kwargs)
    spare = uncovered.copy_of(gm)
    compiled = _compiled(note, lambda: build(gm, *args, **kwargs))
    return make_boxed_func(spare().forward) if compiled is None else compiled
