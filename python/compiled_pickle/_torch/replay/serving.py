"""Offers stored frames to Dynamo where it is at work already, so that it need not trace them.

That serves what a lazy function cannot: a method that is decorated in its class, a module with
hooks, and a function that is called in the midst of a graph break.
"""

from collections.abc import Callable
from types import CodeType
from typing import Any

from ... import _patches
from ..._kernels.replay import FEATURE, captured, storing
from ..._kernels.store import kernels_of
from ..inductor import notes
from . import runtime
from .capture import is_inline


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
    if storing.carried and (found := notes.compiling_for()):
        storing.adopt_carried(*found)
    if not (replay := _replay_in_charge()) or runtime.obstacle():
        return None
    versions = replay.versions(own, is_inline=is_inline(own))
    roots = (scope, *map(variables.get, versions.names))
    if (match := replay.matching(versions, roots)) is None:
        return replay.explain(versions, roots) if versions.stored else None
    from torch._dynamo.convert_frame import orig_code_map

    orig_code_map[match[1].bytecode] = own
    return _guarded(replay, *match)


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
    try:
        if (stored := _stored(code, globals, locals)) is not None:
            return stored
    except Exception as error:
        _patches.turn_off(FEATURE, error)
    if "skip" in kwargs:  # the number of frames that Dynamo leaves out of the stack that it logs
        kwargs["skip"] += 2
    return compile_frame(code, globals, locals, *args, **kwargs)


def note_outcome(
    report: Callable[..., Any], /, self: Any, result: Any, frame: Any, *args: Any, **kwargs: Any
) -> Any:
    if result.guarded_code is None and frame.f_code.co_name.startswith("torch_dynamo_resume_in"):
        captured.left_eager.add(captured.digest(frame.f_code))
    return report(self, result, frame, *args, **kwargs)
