"""Gives Datasets our fingerprint for the values that use PyTorch."""

import contextvars
import functools
import glob
import inspect
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from .. import _core, _settings
from .._caches import keys, misses, runs
from .._fingerprint.rules import Rule, Rules
from .._fingerprint.walks import Scope
from .._torch.parts import innermost

Original = Callable[..., Any]

#: While a call's key is computed: the name and the scope of each of its parts, by address.
_parts: contextvars.ContextVar[dict[int, tuple[str | None, Scope]]] = contextvars.ContextVar(
    "parts"
)


def _scope() -> Scope:
    return Scope.CODE if _settings.current.datasets == "all" else Scope.TORCH


def _fingerprint(value: object) -> str | None:
    """None if Datasets' own hash is to be kept."""
    call, part = runs.current.get(), _parts.get({}).get(id(value))
    is_generating = call is not None and call.verb == "from_generator"
    if is_generating and type(value) is dict and "generator" in value:
        is_wanted = _scope() == Scope.CODE or keys.may_use_torch(value)
        part = "arguments", _scope() if is_wanted else Scope.NONE
    if call is None or part is None:
        return keys.key_of(value, _scope())
    if part[1] == Scope.NONE:
        return None
    try:
        return call.digest(value, *part)
    except _core.FingerprintError:
        call.give_up()
        raise


def hash_value(own_hash: Original, cls: type, /, value: Any) -> str:
    if _settings.current.datasets == "off":
        return own_hash(cls, value)
    try:
        return _fingerprint(value) or own_hash(cls, value)
    except _core.FingerprintError as error:
        # Datasets says only that it used a random hash.
        warnings.warn(f"Datasets cannot cache this: {error}", stacklevel=2)
        try:
            own_hash(cls, value)
        except Exception:
            raise error from error.__cause__
    # Datasets' own hash works, but it passes over imported code and could be stale.
    return keys.random_key()


def update_hasher(own_update: Original, hasher: Any, /, value: Any) -> None:
    # Datasets adds the value's type, which differs between a wrapper and its original.
    if _settings.current.datasets != "off" and _core.recognise(value):
        hasher.m.update(f"=={type(innermost(value))}=={hasher.hash(value)}".encode())
    else:
        own_update(hasher, value)


def _hashing(values: dict[str | None, Any], compute: Callable[[], str]) -> Callable[[], str]:
    """Datasets hashes a transform and each argument apart. If any of them uses PyTorch, the key is
    ours to make complete, so the others get a fingerprint too wherever that sees more."""
    wide = _scope() == Scope.CODE
    is_ours = wide or any(map(keys.may_use_torch, values.values()))
    scope = Scope.CODE if wide else Scope.UNSEEN if is_ours else Scope.NONE
    parts = {id(value): (name, scope) for name, value in values.items()}

    def compute_key() -> str:
        token = _parts.set(parts)
        try:
            return compute()
        finally:
            _parts.reset(token)

    return compute_key


def _undecided(*verbs: str) -> runs.Call | None:
    call = runs.current.get()
    return call if call and call.verb in verbs and call.key is None and not call.has_begun else None


def _place_of(dataset: Any, loads: bool | None) -> misses.Place | None:
    if not dataset.cache_files or not sys.modules["datasets"].is_caching_enabled():
        return None
    folder = os.path.dirname(dataset.cache_files[0]["filename"])

    def has_entry(key: str) -> bool:
        return loads is not False and bool(glob.glob(f"{glob.escape(folder)}/cache-{key}*.arrow"))

    return misses.Place(runs.folder_in(folder), has_entry, str(dataset.split))


def update_fingerprint(own_update: Original, /, *args: Any, **kwargs: Any) -> str:
    compute = functools.partial(own_update, *args, **kwargs)
    arguments = args[2] if len(args) > 2 else kwargs.get("transform_args", {})
    call = _undecided("map", "filter")
    if call is None or "function" not in arguments:
        return compute()
    dataset, loads = call.owner
    others = {name: arguments[name] for name in sorted(arguments) if name != "function"}
    values: dict[str | None, Any] = {
        f"arguments[{name!r}]": value for name, value in others.items()
    }
    return call.decide(
        arguments["function"],
        {
            "function": arguments["function"],
            "arguments": others,
            misses.INPUT: dataset._fingerprint,
        },
        _hashing({**values, None: arguments["function"]}, compute),
        _place_of(dataset, loads),
    )


def map_rows(own_map: Original, dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = runs.current.get()
    if call and call.verb == "filter" and call.owner[0] is dataset and not call.has_begun:
        return own_map(dataset, *args, **kwargs)
    with runs.calling("map", (dataset, kwargs.get("load_from_cache_file"))):
        return own_map(dataset, *args, **kwargs)


def filter_rows(own_filter: Original, dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
    with runs.calling("filter", (dataset, kwargs.get("load_from_cache_file"))):
        return own_filter(dataset, *args, **kwargs)


def from_generator(own: Original, /, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip(inspect.signature(own).parameters, args, strict=False)) | kwargs
    cache = given.get("cache_dir") or sys.modules["datasets"].config.HF_DATASETS_CACHE
    with runs.calling("from_generator", os.path.expanduser(str(cache))):
        return own(*args, **kwargs)


def create_config_id(
    own: Original, config: Any, /, config_kwargs: Any, *args: Any, **kwargs: Any
) -> str:
    compute = functools.partial(own, config, config_kwargs, *args, **kwargs)
    call = _undecided("from_generator")
    if call is None or "generator" not in config_kwargs:
        return compute()
    folder = os.path.join(call.owner, "generator")

    def has_entry(key: str) -> bool:
        return bool(glob.glob(f"{glob.escape(folder)}/{key}/*/dataset_info.json"))

    place = None if "://" in folder else misses.Place(runs.folder_in(folder), has_entry)
    arguments = {name: config_kwargs[name] for name in sorted(config_kwargs)}
    return call.decide(config_kwargs["generator"], {"arguments": arguments}, compute, place)


def begin_run(own: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Datasets calls these only for what it has not found in its cache."""
    runs.begin()
    return own(*args, **kwargs)


RULES: Rules = {
    # The first is the process's file system clients. Iterating sets the second anew.
    "datasets:IterableDataset": Rule(ignored=["_IterableDataset__hffs_cache", "_state_dict"]),
    "datasets:_BaseExamplesIterable": Rule(ignored=["_state_dict"]),
}
