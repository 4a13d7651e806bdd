"""joblib's hashes, its function cache and its workers."""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

from .. import _core
from .._caches import keys, misses, runs
from .._caches.outside import declarations
from .._caches.skipping import Stock
from .._caches.ties import Ties
from .._compiled import is_torch_object
from .._fingerprint.bytecode import nested_codes
from .._fingerprint.origins import is_users_function
from .._fingerprint.paths import Together, root_name
from .._fingerprint.rules import Method, Rule, Rules
from .._fingerprint.walks import Scope, reached_by
from .._settings import ENVIRONMENT_VARIABLE
from .._torch.rules.tensors import autograd_and_layout
from . import skorch

Original = Callable[..., Any]

_TIES = "_compiled_pickle_ties"  # on a Hasher; None while it must hash as it does without us
_OWN_FRAMES = 8  # at most, between two levels of a cached function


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


def _with_addresses(arguments: dict[str, Any]) -> list[Any]:
    return list(filter(is_torch_object, reached_by(arguments)))


def _stock_key(cached: Any, arguments: dict[str, Any], own_key: Callable[[], str]) -> str | None:
    """None if joblib alone would not find it in another process: the pickle of a tensor holds an
    address, and so does the repr that stands for the code of a callable object."""
    return None if _with_addresses(arguments) or not hasattr(cached.func, "__code__") else own_key()


def _may_follow_graphs(value: object) -> bool:
    functions = (each for each in reached_by(value) if type(each) is FunctionType)
    codes = (
        code for f in filter(is_users_function, functions) for code in nested_codes(f.__code__)
    )
    return any(
        "backward" in code.co_names or {"autograd", "grad"} <= {*code.co_names} for code in codes
    )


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
    together, has_graph = Together(function, arguments), False

    def details(tensor: Any) -> dict[str, Any]:
        nonlocal has_graph
        found = autograd_and_layout(tensor)
        has_graph |= "grad_fn" in found
        return found

    call.details = details

    def compute_key() -> str:
        try:
            digest = call.digest(together, None, Scope.TORCH) if uses_torch else None
            if digest and has_graph and _may_follow_graphs(together):
                raise _core.FingerprintError(
                    f"cannot fingerprint {root_name(function)}: it takes gradients, and is given "
                    "a tensor with an autograd graph; detach that tensor"
                )
        except _core.FingerprintError as error:
            warnings.warn(f"joblib cannot cache this: {error}", stacklevel=2)
            call.give_up()
            return keys.random_key()
        return digest or own_key(cached, *args, **kwargs)

    parts = {"function": function, "arguments": arguments}
    place = _place_of(cached)
    key = call.decide(function, parts, compute_key, place)
    if place is None:
        return key
    call.steady = {name for name, value in arguments.items() if type(value) is str}
    stock_key = functools.partial(own_key, cached, *args, **kwargs)
    call.stock = Stock(functools.partial(_stock_key, cached, arguments, stock_key))
    is_stored = functools.partial(_has_item, cached)
    if (observation := call.observe(key, str(place.folder.parent))) is None:
        return call.unobserved_key(key, is_stored)
    observation.by_address = functools.partial(_with_addresses, arguments)
    return observation.find(is_stored) or observation.new_key()


@contextlib.contextmanager
def _room_to_recurse() -> Iterator[None]:
    """Our frames must not use up the depth that a recursive function has without them."""
    if runs.current.get() is None:
        yield
        return
    sys.setrecursionlimit(sys.getrecursionlimit() + _OWN_FRAMES)
    try:
        yield
    finally:
        sys.setrecursionlimit(sys.getrecursionlimit() - _OWN_FRAMES)


def call_cached(own_call: Original, cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _room_to_recurse(), runs.calling("cached", cached) as call:
        result = own_call(cached, *args, **kwargs)
    call.returned(result)
    return result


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
