"""joblib's hashes, its function cache and its workers."""

import functools
import os
import sys
import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any

from .. import _core
from .._caches import keys, misses, runs
from .._caches.outside import declarations
from .._caches.ties import Ties
from .._compiled import is_torch_object
from .._fingerprint.paths import Together
from .._fingerprint.rules import Method, Rule, Rules
from .._fingerprint.walks import Scope
from .._settings import ENVIRONMENT_VARIABLE
from .._torch.rules.tensors import autograd_and_layout
from . import skorch

Original = Callable[..., Any]

_TIES = "_compiled_pickle_ties"  # on a Hasher; None while it must hash as it does without us


def save(own_save: Original, hasher: Any, obj: Any, /, *args: Any, **kwargs: Any) -> None:
    """For joblib.hash. A tensor's pickle holds its address."""
    if not (is_torch_object(obj) or skorch.is_net(obj)):
        return own_save(hasher, obj, *args, **kwargs)
    ties = vars(hasher).setdefault(_TIES, Ties(autograd_and_layout))
    if ties is not None:
        try:
            obj = f"compiled_pickle:{ties.digest(obj)}"
        except _core.FingerprintError:
            vars(hasher)[_TIES] = None
    return own_save(hasher, obj, *args, **kwargs)


def _has_item(cached: Any, key: str) -> bool:
    return cached.store_backend.contains_item((cached.func_id, key))


def _place_of(cached: Any) -> misses.Place | None:
    store = cached.store_backend
    if type(store).__name__ != "FileSystemStoreBackend":
        return None
    cache = os.path.join(store.location, cached.func_id)

    def has_entry(key: str) -> bool:
        return runs.has_records(cache, key) or _has_item(cached, key)

    # Other arguments are the usual reason for a miss, and no news.
    return misses.Place(runs.folder_in(cache), has_entry, compared=("function",))


def key_of_call(own_key: Original, cached: Any, /, *args: Any, **kwargs: Any) -> str:
    """joblib keys a call on its arguments and on the function's own source lines. While tensors
    had no stable hash that was safe. Now the key must cover all that the function reaches."""
    given = sys.modules["joblib.memory"].filter_args(cached.func, cached.ignore, args, kwargs)
    arguments = {k: dict(sorted(v.items())) if k == "**" else v for k, v in sorted(given.items())}
    # A method's owner is among the arguments, unless the user has had joblib ignore it.
    function = cached.func.__func__ if isinstance(cached.func, MethodType) else cached.func
    uses_torch = keys.may_use_torch((function, arguments))
    if not uses_torch and not declarations.is_in_use:
        return own_key(cached, *args, **kwargs)
    call = runs.current.get()
    if call is None or call.owner is not cached or call.key is not None:
        call = runs.Call("cached", cached)
    call.details = autograd_and_layout
    together = Together(function, arguments)

    def compute_key() -> str:
        try:
            digest = call.digest(together, None, Scope.TORCH) if uses_torch else None
        except _core.FingerprintError as error:
            warnings.warn(f"joblib cannot cache this: {error}", stacklevel=2)
            call.give_up()
            return keys.random_key()
        return digest or own_key(cached, *args, **kwargs)

    parts = {"function": function, "arguments": arguments}
    place = _place_of(cached)
    key = call.decide(function, parts, compute_key, place)
    if place is None or (observation := call.observe(key, str(place.folder.parent))) is None:
        return key
    return observation.find(functools.partial(_has_item, cached)) or observation.new_key()


def call_cached(own_call: Original, cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    with runs.calling("cached", cached):
        return own_call(cached, *args, **kwargs)


def begin_run(own: Original, cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (call := runs.current.get()) is not None and call.owner is cached:
        call.begin()
    return own(cached, *args, **kwargs)


def begin_coroutine(own: Original, cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The coroutine runs after joblib's own call has returned."""
    call = runs.current.get()
    if call is None or call.owner is not cached:
        return own(cached, *args, **kwargs)

    async def run(call: runs.Call) -> Any:
        with runs.within(call):
            call.begin()
            return await own(cached, *args, **kwargs)

    return run(call)


def store_result(own: Original, cached: Any, /, call_id: Any, *args: Any, **kwargs: Any) -> Any:
    """The function has returned, so its outside inputs, and with them its key, are known."""
    call = runs.current.get()
    if call is None or call.owner is not cached or not call.end() or call.observation is None:
        return own(cached, call_id, *args, **kwargs)
    key = call.observation.final_key()
    stored = own(cached, (call_id[0], key), *args, **kwargs)
    call.observation.record(key)
    return stored


def is_code_unchanged(own_check: Original, cached: Any, /, *args: Any, **kwargs: Any) -> bool:
    """joblib takes the repr of a partial or a callable object for its code. That holds an address,
    and joblib would empty the cache in each process."""
    call = runs.current.get()
    if call and call.owner is cached and call.is_ours and not hasattr(cached.func, "__code__"):
        return True
    return own_check(cached, *args, **kwargs)


def worker_environment(prepare: Original, /, *args: Any, **kwargs: Any) -> dict[str, str]:
    """joblib reuses its workers for as long as the variables that it sets for them are the same."""
    variables = prepare(*args, **kwargs)
    if settings := os.environ.get(ENVIRONMENT_VARIABLE):
        variables[ENVIRONMENT_VARIABLE] = settings
    return variables


RULES: Rules = {
    # Where a result is kept does not change it.
    "joblib.memory.MemorizedFunc": Rule(
        Method.ATTRIBUTES, lambda cached: {"func": cached.func, "ignore": tuple(cached.ignore)}
    ),
    "joblib.memory.Memory": Rule(Method.IGNORE),
}
