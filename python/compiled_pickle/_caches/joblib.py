"""joblib's hashes, its function cache and its workers."""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import os
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any

from .. import _core
from .._fingerprint.libraries import skorch
from .._fingerprint.torch_rules.tensors import autograd_and_layout
from .._inputs import declarations
from .._pickling.inspection import is_torch_object
from .._settings import ENVIRONMENT_VARIABLE

if TYPE_CHECKING:
    from .calls import Call

Original = Callable[..., Any]

#: An attribute of a Hasher. It is None once a fingerprint has failed, and joblib then hashes alone.
_SHARED_WEIGHTS = "_compiled_pickle_shared_weights"
_OWN_FRAMES = 8  # at most, between two levels of a cached function
_KEY_LENGTH = 32
_NO_KEY = "0" * _KEY_LENGTH  # until the run has ended


def save(own_save: Original, hasher: Any, obj: Any, /, *args: Any, **kwargs: Any) -> None:
    """Have `joblib.hash` use fingerprints, since a tensor's pickle holds its address."""
    if not (is_torch_object(obj) or skorch.is_net(obj)):
        return own_save(hasher, obj, *args, **kwargs)
    from .shared_weights import SharedWeights

    shared = vars(hasher).setdefault(_SHARED_WEIGHTS, SharedWeights(autograd_and_layout))
    if shared is not None:
        try:
            obj = f"compiled_pickle:{shared.digest(obj)}"
        except _core.FingerprintError:
            vars(hasher)[_SHARED_WEIGHTS] = None
    return own_save(hasher, obj, *args, **kwargs)


@dataclasses.dataclass
class _Step:
    """The state of one call of a cached function."""

    cached: Any
    may_hit: bool
    cleanup: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)
    has_key: bool = False
    is_ours: bool = False
    call: "Call | None" = None
    result_key: str = ""


_step: contextvars.ContextVar[_Step | None] = contextvars.ContextVar("step", default=None)


def _step_of(cached: Any) -> _Step | None:
    step = _step.get()
    return step if step is not None and step.cached is cached else None


def _repeat(function: Any, args: Any, kwargs: Any, is_done: object) -> None:
    if inspect.iscoroutine(result := function(*args, **kwargs)):
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as pool:  # this thread's loop is at work
            pool.submit(asyncio.run, result).result()


def _new_call(step: _Step, args: Any, kwargs: Any, own_key: Callable[[], str]) -> "Call | str":
    """Return a `Call`, or just a key if the call is not to be tracked.

    joblib keys a call on its arguments and the function's source. Once tensors hash stably that
    could be stale, so the key must cover all that the function reaches.
    """
    from . import calls, keys, live_results
    from .transforms import Cache, Transform

    cached, store = step.cached, step.cached.store_backend
    given = sys.modules["joblib.memory"].filter_args(cached.func, cached.ignore, args, kwargs)
    arguments = {k: dict(sorted(v.items())) if k == "**" else v for k, v in sorted(given.items())}
    # A method's owner is among the arguments, unless the user has had joblib ignore it.
    function = cached.func.__func__ if isinstance(cached.func, MethodType) else cached.func
    repeat = functools.partial(_repeat, cached.func, args, kwargs)
    transform = Transform("cached", function, arguments, arguments, "", repeat, autograd_and_layout)
    is_folder = type(store).__name__ == "FileSystemStoreBackend"
    folder = os.path.abspath(os.path.join(store.location, cached.func_id)) if is_folder else None
    cache = Cache(folder, lambda key: store.contains_item((cached.func_id, key)), _KEY_LENGTH)
    cache = cache._replace(varies_arguments=True)
    if not transform.uses_torch():
        if not (declarations.is_in_use and is_folder and calls.can_observe()):
            return own_key()
        from .plain_calls import PlainCall

        plain = PlainCall(transform, cache, own_key(), cached)
        return plain if plain.observation and plain.observation.has_declarations else plain.key
    try:
        call = calls.Call(transform, cache, cached)
        live_results.check_arguments(call)
    except _core.FingerprintError as error:
        warnings.warn(f"joblib cannot cache this: {error}", stacklevel=2)
        step.is_ours = True
        return keys.random_key()
    step.is_ours = True
    return call if is_folder else call.key


def _may_be_ours(cached: Any, args: Any, kwargs: Any) -> bool:
    from . import keys
    from .state import loads

    return (
        declarations.is_in_use
        or bool(loads.known)
        or keys.may_use_torch((cached.func, args, kwargs))
    )


def key_of_call(own_key: Original, cached: Any, /, *args: Any, **kwargs: Any) -> str:
    compute, step = functools.partial(own_key, cached, *args, **kwargs), _step_of(cached)
    if not _may_be_ours(cached, args, kwargs):
        return compute()
    if step is None or step.has_key:
        return _look_up(_Step(cached, True), args, kwargs, compute)
    step.has_key = True
    if isinstance(call := _new_call(step, args, kwargs, compute), str):
        return call
    step.call = step.cleanup.enter_context(call)
    step.result_key = (call.find() if step.may_hit else None) or _NO_KEY
    return step.result_key


def _look_up(step: _Step, args: Any, kwargs: Any, own_key: Callable[[], str]) -> str:
    """Return the key that a call would find its result under, and change nothing."""
    if isinstance(call := _new_call(step, args, kwargs, own_key), str):
        return call
    key = call.find(may_load=False)
    call.undo_hit()
    return key or _NO_KEY


def is_in_cache(own: Original, cached: Any, /, *args: Any, **kwargs: Any) -> bool:
    """Answer without side effects. joblib's own empties the cache if the source has changed."""
    if not _may_be_ours(cached, args, kwargs):
        return own(cached, *args, **kwargs)
    step, store = _Step(cached, True), cached.store_backend
    own_key = functools.partial(inspect.unwrap(type(cached)._get_args_id), cached, *args, **kwargs)
    call_id = cached.func_id, _look_up(step, args, kwargs, own_key)
    if not step.is_ours:
        return own(cached, *args, **kwargs)
    if hasattr(cached.func, "__code__"):
        try:
            text = store.get_cached_func_code([cached.func_id])
        except OSError:
            return False
        if sys.modules["joblib.memory"].extract_first_line(text)[0] != cached.func_code_info[0]:
            return False
    is_valid = cached.cache_validation_callback
    return store.contains_item(call_id) and (
        not is_valid or bool(is_valid(store.get_metadata(call_id)))
    )


@contextlib.contextmanager
def _track_step(step: _Step) -> Iterator[None]:
    """Make `step` current, and raise the recursion limit by the frames that we add."""
    room = _OWN_FRAMES if _step.get() is not None else 0
    token = _step.set(step)
    sys.setrecursionlimit(sys.getrecursionlimit() + room)
    try:
        with step.cleanup:
            yield
    finally:
        sys.setrecursionlimit(sys.getrecursionlimit() - room)
        _step.reset(token)


def _finish(step: _Step, result: Any) -> Any:
    if step.call is not None and step.is_ours:
        from . import live_results

        step.call.report_restored()
        with step.call.guarded():
            live_results.watch(result, step.call, step.result_key)
    return result


def call_cached(own_call: Original, cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _track_step(step := _Step(cached, may_hit=True)):
        result = own_call(cached, *args, **kwargs)
    return _finish(step, result)


def call_anew(own_call: Original, cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _track_step(step := _Step(cached, may_hit=False)):
        result = own_call(cached, *args, **kwargs)
    return _finish(step, result)


def begin_run(own: Original, cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (step := _step_of(cached)) is not None and step.call is not None:
        step.call.begin()
    return own(cached, *args, **kwargs)


def begin_coroutine(own: Original, cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Track the step while the coroutine runs, which is after joblib's call has returned."""
    if (step := _step_of(cached)) is None or step.call is None:
        return own(cached, *args, **kwargs)

    async def run(step: _Step, call: "Call") -> Any:
        with _track_step(step), call:
            call.begin()
            return await own(cached, *args, **kwargs)

    return run(step, step.call)


def store_result(
    own: Original,
    cached: Any,
    /,
    call_id: Any,
    args: Any,
    kwargs: Any,
    shelving: Any,
    output: Any,
    *rest: Any,
    **more: Any,
) -> Any:
    """Store the result under its final key, now that the function's outside inputs are known."""
    if (step := _step_of(cached)) is None or (call := step.call) is None:
        return own(cached, call_id, args, kwargs, shelving, output, *rest, **more)
    from . import live_results

    step.result_key, fields = call.end({1}), {}
    with call.guarded():
        fields = live_results.fields_for(output, call) if step.is_ours else {}
    call_id = call_id[0], step.result_key
    stored = own(cached, call_id, args, kwargs, shelving, output, *rest, **more)
    call.record(**fields)
    return stored


def is_code_unchanged(own_check: Original, cached: Any, /, *args: Any, **kwargs: Any) -> bool:
    """Skip joblib's check for a partial or a callable object. It compares their reprs, which hold
    addresses, and would empty the cache in each process."""
    step = _step_of(cached)
    if step is not None and step.is_ours and not hasattr(cached.func, "__code__"):
        return True
    return own_check(cached, *args, **kwargs)


def list_items(own: Original, store: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Add the size of each result's records to its own."""
    from . import records

    of_function = functools.cache(records.by_result)

    def sized(item: Any) -> Any:
        paths = of_function(os.path.dirname(item.path)).get(os.path.basename(item.path), ())
        with contextlib.suppress(OSError):
            return item._replace(size=item.size + sum(map(os.path.getsize, paths)))
        return item

    return list(map(sized, own(store, *args, **kwargs)))


def _discard_records(folder: str) -> None:
    from . import records

    records.discard_orphans(folder, lambda key: os.path.isdir(os.path.join(folder, key)))


def enforce_limits(own: Original, store: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Also remove the records of evicted results, and all manifests, which only explain misses."""
    result = own(store, *args, **kwargs)
    is_folder = type(store).__name__ == "FileSystemStoreBackend"
    for folder in list(Path(store.location).rglob("compiled_pickle")) if is_folder else ():
        _discard_records(str(folder.parent))
        for manifests in folder.glob("manifests-*"):
            shutil.rmtree(manifests, ignore_errors=True)
    return result


def clear_result(own: Original, shelved: Any, /, *args: Any, **kwargs: Any) -> None:
    own(shelved, *args, **kwargs)
    if type(shelved.store_backend).__name__ == "FileSystemStoreBackend":
        _discard_records(os.path.join(shelved.store_backend.location, shelved.func_id))


class _Job:
    """Wraps a job, so that a worker imports this package before it unpickles the function."""

    def __init__(self, run: Callable[[], Any]) -> None:
        self.run = run

    def __call__(self) -> Any:
        return self.run()


_has_cached_functions = False


def note_cached_function(own: Original, cached: Any, /, *args: Any, **kwargs: Any) -> None:
    global _has_cached_functions
    _has_cached_functions = True
    own(cached, *args, **kwargs)


def submit_job(submit: Original, backend: Any, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Have the worker import this package, or it would key cached functions as joblib does."""
    is_needed = _has_cached_functions or "torch" in sys.modules
    return submit(backend, _Job(func) if is_needed else func, *args, **kwargs)


def worker_environment(prepare: Original, /, *args: Any, **kwargs: Any) -> dict[str, str]:
    """Add our settings to the workers' variables, so that joblib restarts them on a change."""
    variables = prepare(*args, **kwargs)
    if settings := os.environ.get(ENVIRONMENT_VARIABLE):
        variables[ENVIRONMENT_VARIABLE] = settings
    return variables
