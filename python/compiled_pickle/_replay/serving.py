"""Offers stored frames to Dynamo where it is at work already, so that it need not trace them.

That serves what a lazy function cannot: a method that is decorated in its class, a module with
hooks, and a function that is called in the midst of a graph break.
"""

from collections.abc import Callable
from types import CodeType
from typing import Any

from .. import _patching
from .._kernels import fallbacks
from .._kernels.inductor import notes
from .._kernels.store import Kernels, carried_frames, kernels_of
from . import FEATURE, NOT_STORED, compiled_frames, runtime, storing
from .patches import SKIP_TRACING
from .tracing import compilations, retracing
from .tracing.capture import is_inline, name_of_frame
from .tracing.compilations import Compilation


def _replay_in_charge() -> Any:
    found = notes.compiling_for()
    return found and found[0].kernels and kernels_of(found[0]).replay


def _guarded(replay: Any, frame: Any, ready: Any) -> Any:
    """Return the frame as an entry of Dynamo's cache. Dynamo shares entries among all that is
    compiled alike, but another object must compile its own, or it would have no kernels to keep."""
    from torch._dynamo.guards import GuardManagerWrapper
    from torch._dynamo.types import GuardedCode, wrap_guarded_code
    from torch._guards import CompileId

    def holds(variables: dict[str, Any]) -> bool:
        roots = (ready.scope, *map(variables.get, frame.names))
        is_served = runtime.obstacle() is None and _replay_in_charge() is replay
        return is_served and frame.check(roots) == ready.found

    manager = GuardManagerWrapper()
    manager.root.add_lambda_guard(holds, ["the guards of a stored frame"], None)
    manager.global_scope, manager.closure_vars = {"G": ready.scope}, {}
    manager.finalize()
    number = CompileId(frame_id=0, frame_compile_id=0)
    return wrap_guarded_code(GuardedCode(ready.bytecode, manager, number, "Stored frame"))


def _stored(own: CodeType, scope: dict[str, Any], variables: dict[str, Any]) -> Any:
    if not (replay := _replay_in_charge()) or runtime.obstacle():
        return None
    versions = replay.versions(own, is_inline=is_inline(own))
    roots = (scope, *map(variables.get, versions.names))
    if (match := replay.matching(versions, roots)) is None:
        return replay.explain(versions, roots) if versions.stored else None
    from torch._dynamo.convert_frame import orig_code_map

    orig_code_map[match[1].bytecode] = own
    return _guarded(replay, *match)


def _why_traced(
    kernels: Kernels, own: CodeType, scope: dict[str, Any], variables: dict[str, Any]
) -> str | None:
    """None if no frame is stored for the code. Dynamo may then find nothing in it to compile."""
    if (replay := kernels.replay) is None:
        return kernels.frames_fault or None
    versions = replay.versions(own, is_inline=is_inline(own))
    if not versions.stored:
        return None
    roots = (scope, *map(variables.get, versions.names))
    return runtime.obstacle() or replay.reasons(versions, roots)[0]


def _keep(done: Compilation, defer: Callable[[], retracing.Deferred]) -> None:
    if done.graph is None or done.about is None:
        return
    if done.error is not None:
        compiled_frames.add(
            done.graph, done.about()._replace(refusal=compiled_frames.refusal(done.error)), None
        )
    elif done.frame is not None:
        compiled_frames.add(done.graph, done.frame, done.backward)
    else:
        done.graph.stored_frame = defer()


def serve_or_compile(
    compile_frame: Callable[..., Any],
    /,
    code: CodeType,
    globals: dict[str, Any],
    locals: dict[str, Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    """No function further out can be wrapped: Dynamo looks at the frame that called its own, to
    honour `torch.compiler.disable(recursive=False)`."""
    kernels, reason, is_expected = Kernels(), None, False
    try:
        if found := notes.compiling_for():
            if carried_frames:
                storing.adopt_carried(*found)
            kernels = found[0].kernels or kernels
        if (stored := _stored(code, globals, locals)) is not None:
            return stored
        is_expected = (
            bool(kernels.replay or kernels.frames_fault) and not kernels.has_warned_of_tracing
        )
        if is_expected:
            reason = _why_traced(kernels, code, globals, locals)
        if kernels.skips_tracing:
            _patching.announce(SKIP_TRACING)
    except Exception as error:
        _patching.turn_off(FEATURE, error)
    if reason is not None:
        fallbacks.warn_of_tracing(kernels, name_of_frame(code, locals), reason)
    if "skip" in kwargs:  # the number of frames that Dynamo leaves out of the stack that it logs
        kwargs["skip"] += 2
    compilation, given = Compilation(kernels.skips_tracing), (code, globals, locals, *args)
    with compilations.under_way(compilation):
        result = compile_frame(*given, **kwargs)
    try:
        _keep(compilation, lambda: retracing.Deferred(compile_frame, given, kwargs, compilation))
    except Exception as error:
        _patching.turn_off(FEATURE, error)
    finally:
        compilation.error = None  # whose traceback leads back here, and holds the arguments
    if is_expected and compilation.graph is not None:
        fallbacks.warn_of_tracing(kernels, name_of_frame(code, locals), NOT_STORED)
    return result


def note_outcome(
    report: Callable[..., Any], /, self: Any, result: Any, frame: Any, *args: Any, **kwargs: Any
) -> Any:
    if result.guarded_code is None and frame.f_code.co_name.startswith("torch_dynamo_resume_in"):
        compiled_frames.left_eager.add(compiled_frames.digest(frame.f_code))
    return report(self, result, frame, *args, **kwargs)
