"""What the standard library's caches and per-thread variables hold now."""

import contextvars
import gc
from types import FunctionType
from typing import Any, NamedTuple

from .._attributes import attributes_of
from .._torch.parts import is_module
from .origins import is_users_function
from .rules import Method, Rule, Rules


def cache_entries(cached: Any) -> dict[int, tuple[Any, Any]]:
    """Return the key and result of each entry of an lru_cache, oldest first, by the key's address.

    Only `gc.get_referents` reveals them. It lists the type, each link's key and result if the size
    is bounded, and then the wrapper's own fields.
    """
    if cached.cache_info().currsize == 0:
        return {}
    referents, own = gc.get_referents(cached), vars(cached)
    dicts = [each for each in referents if type(each) is dict and each is not own]
    table = dict(dicts[-1])
    if cached.cache_info().maxsize is not None:
        link = type(next(iter(table.values())))
        flat = [each for each in referents[1:] if each is not link][: 2 * len(table)]
        results = dict(zip(map(id, flat[::2]), flat[1::2], strict=True))
        return {id(key): (key, results[id(key)]) for key in table}
    return {id(key): (key, result) for key, result in table.items()}


def cached_results(cached: Any) -> dict[str, Any]:
    entries = list(cache_entries(cached).values())
    function = cached.__wrapped__
    if type(function) is FunctionType and not is_users_function(function):
        # A library's memo fills as the process goes on, but a model in it can be trained.
        entries = [entry for entry in entries if is_module(entry[1])]
    return {"cache": entries} if entries else {}


class Unseen(NamedTuple):
    """Holds a value that counts, but that Datasets' own hash would not read, as in an lru_cache."""

    value: Any


def local_attributes(local: Any) -> dict[str, Any]:
    """Return a threading.local's attributes for this thread, which only `local.__dict__`
    selects."""
    return attributes_of(local) | dict(local.__dict__)


def current_value(variable: contextvars.ContextVar[Any]) -> dict[str, Any]:
    try:
        value = variable.get()
    except LookupError:
        return {}
    return {"value": value}


def _local_state(local: Any, walk: object) -> dict[str, Any]:
    is_subclass = type(local).__module__ != "_thread"
    return local_attributes(local) | ({"__class__": type(local)} if is_subclass else {})


RULES: Rules = {
    "functools._lru_cache_wrapper": Rule(
        Method.STATE,
        lambda cached: cached.__wrapped__,
        ["cache_parameters"],
        is_value=True,
        extra=lambda cached, walk: cached_results(cached),
        is_extra_unseen=True,
        omits_attributes=True,
    ),
    f"{__name__}.Unseen": Rule(
        Method.IGNORE, extra=lambda held, walk: {"value": held.value}, is_extra_unseen=True
    ),
    "_thread._local": Rule(Method.IGNORE, extra=_local_state),
    "_contextvars.ContextVar": Rule(Method.IGNORE, extra=lambda v, walk: current_value(v)),
}
