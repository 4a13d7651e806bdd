"""Offers stored frames to Dynamo where it is at work already, so that it need not trace them.

That serves what a lazy function cannot: a method that is decorated in its class, a module with
hooks, and a function that is called in the midst of a graph break.
"""

import functools
import warnings
from collections.abc import Callable
from types import CodeType
from typing import Any

from .. import _patching
from .._kernels import fallbacks
from .._kernels.inductor import notes
from .._kernels.store import Kernels, carried_frames
from . import FEATURE, NOT_STORED, compiled_frames, runtime, storing
from .patches import SKIP_TRACING
from .tracing import compilations, retracing
from .tracing.capture import is_inline, name_of_frame
from .tracing.compilations import Compilation


def _guarded(replay: Any, frame: Any, ready: Any) -> Any:
    """Return the frame as an entry of Dynamo's cache. Dynamo shares entries among all that is
    compiled alike, but another object must compile its own, or it would have no kernels to keep."""
    from torch._dynamo.guards import GuardManagerWrapper
    from torch._dynamo.types import GuardedCode, wrap_guarded_code
    from torch._guards import CompileId

    def holds(variables: dict[str, Any]) -> bool:
        roots = (ready.scope, *map(variables.get, frame.names))
        found = notes.compiling_for()
        is_served = found is not None and getattr(found[0].kernels, "replay", None) is replay
        return is_served and not runtime.obstacle() and frame.check(roots) == ready.found

    manager = GuardManagerWrapper()
    manager.root.add_lambda_guard(holds, ["the guards of a stored frame"], None)
    manager.global_scope, manager.closure_vars = {"G": ready.scope}, {}
    manager.finalize()
    number = CompileId(frame_id=0, frame_compile_id=0)
    return wrap_guarded_code(GuardedCode(ready.bytecode, manager, number, "Stored frame"))


def _look_up(
    kernels: Kernels, frame_code: CodeType, scope: dict[str, Any], variables: dict[str, Any]
) -> tuple[Any, str | None]:
    """Return a stored frame whose guards hold, as the result of a compilation, or else why there is
    none. No reason is given for code with no frames, in which there may be nothing to compile."""
    from torch._dynamo.convert_frame import orig_code_map

    if (replay := kernels.replay) is None:
        return None, kernels.frames_fault or None
    versions = replay.versions(frame_code, is_inline=is_inline(frame_code))
    if not versions.stored:
        return None, None
    if obstacle := runtime.obstacle():
        return None, obstacle
    roots = (scope, *map(variables.get, versions.names))
    if (match := replay.matching(versions, roots)) is None:
        replay.explain(versions, roots)
        return None, None if kernels.has_warned_of_tracing else replay.reasons(versions, roots)[0]
    orig_code_map[match[1].bytecode] = frame_code
    return _guarded(replay, *match), None


def _warn_of_import(kernels: Kernels) -> None:
    """Warn if a guard failed until Dynamo was imported, which adds to `copyreg`, for one. The frame
    is then served, but the call has still taken seconds."""
    miss, kernels.replay.miss_before_import = kernels.replay.miss_before_import, ""
    if miss and not kernels.has_warned_of_tracing:
        warnings.warn(f"compiled_pickle: {miss}", stacklevel=2)


def _keep(done: Compilation, *call: Any) -> None:
    """Attach to the new graph its frame, or else the `call` of Dynamo that would trace it again."""
    if done.graph is None or done.about is None:
        return
    try:
        if done.error is not None:
            done.graph.stored_frame = compiled_frames.refused(done.about(), done.error)
        elif done.frame is not None:
            finish = functools.partial(compiled_frames.with_backward, done.frame, done.backward)
            done.graph.stored_frame = finish
        else:
            done.graph.stored_frame = retracing.Deferred(done, *call)
    except Exception as error:
        _patching.turn_off(FEATURE, error)


def serve_or_compile(
    compile_frame: Callable[..., Any],
    /,
    code: CodeType,
    globals: dict[str, Any],
    locals: dict[str, Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Give Dynamo a stored frame, or else let it compile one, and keep that.

    No function further out than `_compile` can be wrapped: Dynamo looks at the frame that called
    its own, to honour `torch.compiler.disable(recursive=False)`.
    """
    kernels, stored, reason = Kernels(), None, None
    try:
        if found := notes.compiling_for():
            if carried_frames:
                storing.adopt_carried(*found)
            kernels = found[0].kernels or kernels
        stored, reason = _look_up(kernels, code, globals, locals)
        if found and stored is None and (kernels.replay or reason):
            kernels.tracing_warning = (
                f"tracing {name_of_frame(code, found[1])} in spite of skip_tracing, "
                f"as {reason or NOT_STORED}"
            )
        if kernels.skips_tracing and stored is None:
            _patching.announce(SKIP_TRACING)
    except Exception as error:
        _patching.turn_off(FEATURE, error)
    if stored is not None:
        _warn_of_import(kernels)
        return stored
    if "skip" in kwargs:  # the number of frames that Dynamo leaves out of the stack that it logs
        kwargs["skip"] += 2
    compilation, given = Compilation(kernels.skips_tracing), (code, globals, locals, *args)
    try:
        if reason is not None:
            fallbacks.warn_of_tracing(kernels)
        with compilations.under_way(compilation):
            result = compile_frame(*given, **kwargs)
        _keep(compilation, compile_frame, given, kwargs)
        if compilation.graph is not None:
            fallbacks.warn_of_tracing(kernels)
    finally:
        kernels.tracing_warning = ""
        compilation.error = None  # whose traceback leads back here, and holds the arguments
    return result


def note_outcome(
    report: Callable[..., Any], /, self: Any, result: Any, frame: Any, *args: Any, **kwargs: Any
) -> Any:
    if result.guarded_code is None and frame.f_code.co_name.startswith("torch_dynamo_resume_in"):
        compiled_frames.left_eager.add(compiled_frames.digest(frame.f_code))
    return report(self, result, frame, *args, **kwargs)
