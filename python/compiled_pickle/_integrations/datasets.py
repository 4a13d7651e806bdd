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
from .._caches.skipping import Stock
from .._fingerprint.rules import Rule, Rules
from .._fingerprint.walks import Scope
from .._torch.parts import innermost

Original = Callable[..., Any]

#: While a call's key is computed: the name and the scope of each of its parts, by address.
_parts: contextvars.ContextVar[dict[int, tuple[str | None, Scope]]] = contextvars.ContextVar(
    "parts"
)
_AS_STOCK: dict[int, tuple[str | None, Scope]] = {}  # then no part gets a fingerprint

#: The fingerprints of the data sets that were made under a key of ours, or from such a one.
_ours: set[str] = set()
_KEY_LENGTH = 16


def _scope() -> Scope:
    return Scope.CODE if _settings.current.datasets == "all" else Scope.TORCH


def _fingerprint(value: object) -> str | None:
    """None if Datasets' own hash is to be kept."""
    if _parts.get(None) is _AS_STOCK:
        return None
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


def hash_value(own_hash: Original, cls: type, /, value: Any, *args: Any, **kwargs: Any) -> str:
    if _settings.current.datasets == "off":
        return own_hash(cls, value, *args, **kwargs)
    try:
        return _fingerprint(value) or own_hash(cls, value, *args, **kwargs)
    except _core.FingerprintError as error:
        # Datasets says only that it used a random hash.
        warnings.warn(f"Datasets cannot cache this: {error}", stacklevel=2)
        try:
            own_hash(cls, value, *args, **kwargs)
        except Exception:
            raise error from error.__cause__
    # Datasets' own hash works, but it passes over imported code and could be stale.
    return keys.random_key()


def update_hasher(
    own_update: Original, hasher: Any, /, value: Any, *args: Any, **kwargs: Any
) -> None:
    # Datasets adds the value's type, which differs between a wrapper and its original.
    if _settings.current.datasets != "off" and _core.recognise(value):
        hasher.m.update(f"=={type(innermost(value))}=={hasher.hash(value)}".encode())
    else:
        own_update(hasher, value, *args, **kwargs)


def _hashing(
    call: runs.Call, values: dict[str | None, Any], compute: Callable[[], str]
) -> Callable[[], str]:
    """Datasets hashes the input, a transform and each argument apart. If any of them uses PyTorch,
    the key is ours to make complete, so the others get a fingerprint too where that sees more."""
    wide = _scope() == Scope.CODE
    is_ours = wide or call.follows_ours or any(map(keys.may_use_torch, values.values()))
    scope = Scope.CODE if wide else Scope.UNSEEN if is_ours else Scope.NONE
    parts = {id(value): (name, scope) for name, value in values.items()}

    def compute_key() -> str:
        token = _parts.set(parts)
        try:
            return compute()
        finally:
            _parts.reset(token)

    return compute_key


def _stock_hash(value: object) -> str | None:
    from .datasets_stock import stock_hash

    token = _parts.set(_AS_STOCK)
    try:
        return stock_hash(value)
    finally:
        _parts.reset(token)


def _describe(call: runs.Call, arguments: dict[str, Any], keywords: Any) -> None:
    """Tell the call how Datasets would key it, and which of the function's arguments are fixed."""
    key = functools.partial(_stock_hash, (call.function, arguments))
    # Whether Datasets would have given the input the same key again is not known.
    call.stock = Stock(
        (lambda: None) if call.follows_ours else key, functools.partial(_stock_hash, call.function)
    )
    bound = call.function.keywords if isinstance(call.function, functools.partial) else ()
    call.steady = {*bound, *(keywords if isinstance(keywords, dict) else ())}


def _follows_ours(fingerprint: object) -> bool:
    """`concatenate_datasets` joins those of its parts."""
    if not _ours or type(fingerprint) is not str or _settings.current.datasets == "off":
        return False
    parts = (fingerprint[at : at + _KEY_LENGTH] for at in range(0, len(fingerprint), _KEY_LENGTH))
    return fingerprint in _ours or not _ours.isdisjoint(parts)


def _note_result(call: runs.Call, dataset: Any) -> Any:
    if call.is_ours or call.follows_ours:
        _ours.add(getattr(dataset, "_fingerprint", ""))
    return dataset


def _undecided(*verbs: str) -> runs.Call | None:
    call = runs.current.get()
    return call if call and call.verb in verbs and call.key is None and not call.has_begun else None


def _folder_of(dataset: Any, file_name: str | None) -> str | None:
    """Where Datasets looks for the result of a map, if it does."""
    if file_name is None and dataset.cache_files and sys.modules["datasets"].is_caching_enabled():
        file_name = dataset.cache_files[0]["filename"]
    return None if file_name is None else os.path.dirname(os.path.abspath(file_name))


def _has_files(folder: str | None, key: str) -> bool:
    return folder is not None and bool(glob.glob(f"{glob.escape(folder)}/cache-{key}*.arrow"))


def _place_of(dataset: Any, loads: bool | None, tells_input: bool) -> misses.Place | None:
    if not dataset.cache_files or not sys.modules["datasets"].is_caching_enabled():
        return None
    folder = os.path.dirname(dataset.cache_files[0]["filename"])

    def has_entry(key: str) -> bool:
        return loads is not False and (runs.has_records(folder, key) or _has_files(folder, key))

    return misses.Place(runs.folder_in(folder), has_entry, str(dataset.split), None, tells_input)


def _later_fingerprint(own_update: Original, /, fingerprint: str, *args: Any, **kwargs: Any) -> str:
    """Datasets may build on a result's key, to restore a format, before that key is final."""
    updated = own_update(fingerprint, *args, **kwargs)
    if _follows_ours(fingerprint):
        _ours.add(updated)
    if (call := runs.current.get()) and call.verb in ("map", "filter") and call.result:
        call.result.note_step(fingerprint, updated, lambda key: own_update(key, *args, **kwargs))
    return updated


def update_fingerprint(own_update: Original, /, *args: Any, **kwargs: Any) -> str:
    compute = functools.partial(own_update, *args, **kwargs)
    arguments = args[2] if len(args) > 2 else kwargs.get("transform_args", {})
    call = _undecided("map", "filter")
    if call is None or "function" not in arguments:
        return _later_fingerprint(own_update, *args, **kwargs)
    dataset, given = call.owner
    others = {name: arguments[name] for name in sorted(arguments) if name != "function"}
    values: dict[str | None, Any] = {f"arguments[{key!r}]": each for key, each in others.items()}
    values[None] = arguments["function"]
    call.follows_ours = _follows_ours(dataset._fingerprint)
    tells_input = not call.follows_ours or any(map(keys.may_use_torch, values.values()))
    key = call.decide(
        arguments["function"],
        {
            "function": arguments["function"],
            "arguments": others,
            misses.INPUT: dataset._fingerprint,
        },
        _hashing(call, values, compute),
        _place_of(dataset, given.get("load_from_cache_file"), tells_input),
    )
    formatter = dataset.format["format_kwargs"].get("transform")
    if formatter is not None and _settings.current.datasets != "off":
        call.include(formatter)
    _describe(call, others, others.get("fn_kwargs"))
    folder = _folder_of(dataset, given.get("cache_file_name"))
    if (observation := call.observe(key, folder)) is None:
        return call.unobserved_key(key, lambda key: _has_files(folder, key))
    from .._caches.outside.map_results import MapResult

    call.result = MapResult(observation, folder, given)
    call.say_outside_reason()  # before the progress bar
    return call.result.key


def cache_file_path(
    own: Original, dataset: Any, /, fingerprint: str, *args: Any, **kwargs: Any
) -> str:
    path = own(dataset, fingerprint, *args, **kwargs)
    call = runs.current.get()
    if call and call.verb in ("map", "filter") and call.result and call.result.diverts(fingerprint):
        folder = sys.modules["datasets.fingerprint"].get_temporary_cache_files_directory()
        return os.path.join(folder, os.path.basename(path))
    return path


def _transform(verb: str, own: Original, dataset: Any, args: Any, kwargs: Any) -> Any:
    names = list(inspect.signature(own).parameters)[1:] if len(args) > 1 else ()
    given = dict(zip(names, args, strict=False)) | kwargs
    with runs.calling(verb, (dataset, given)) as call:
        call.for_workers = (dataset, args, kwargs) if given.get("num_proc") else None
        result = own(dataset, *args, **kwargs)
        if call.end():
            call.result.store(result)
        return _note_result(call, result)


def map_rows(own_map: Original, dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = runs.current.get()
    if call and call.verb == "filter" and call.owner[0] is dataset and not call.has_begun:
        return own_map(dataset, *args, **kwargs)
    return _transform("map", own_map, dataset, args, kwargs)


def filter_rows(own_filter: Original, dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _transform("filter", own_filter, dataset, args, kwargs)


def from_generator(own: Original, /, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip(inspect.signature(own).parameters, args, strict=False)) | kwargs
    cache = given.get("cache_dir") or sys.modules["datasets"].config.HF_DATASETS_CACHE
    with runs.calling("from_generator", os.path.expanduser(str(cache))) as call:
        call.for_workers = (args, kwargs) if given.get("num_proc") else None
        dataset = own(*args, **kwargs)
        if call.end() and call.result.store():
            dataset = own(*args, **kwargs)  # it now hits, under the final key
        return _note_result(call, dataset)


def create_config_id(
    own: Original, config: Any, /, config_kwargs: Any, *args: Any, **kwargs: Any
) -> str:
    compute = functools.partial(own, config, config_kwargs, *args, **kwargs)
    call = runs.current.get()
    if call and call.verb == "from_generator" and call.result and call.result.is_moved:
        return call.result.name
    call = _undecided("from_generator")
    if call is None or "generator" not in config_kwargs:
        return compute()
    folder = os.path.join(call.owner, "generator")

    def has_entry(key: str) -> bool:
        files = f"{glob.escape(folder)}/{key}/*/dataset_info.json"
        return runs.has_records(folder, key.rpartition("-")[2]) or bool(glob.glob(files))

    place = None if "://" in folder else misses.Place(runs.folder_in(folder), has_entry)
    arguments = {name: config_kwargs[name] for name in sorted(config_kwargs)}
    name = call.decide(config_kwargs["generator"], {"arguments": arguments}, compute, place)
    _describe(call, arguments, arguments.get("gen_kwargs"))
    prefix, dash, key = name.rpartition("-")
    if place is None:
        return name
    if (observation := call.observe(key, os.path.abspath(folder))) is None:
        return prefix + dash + call.unobserved_key(key, lambda key: has_entry(prefix + dash + key))
    from .._caches.outside.generator_results import GeneratorResult

    call.result = GeneratorResult(observation, os.path.abspath(folder), prefix + dash, call.ending)
    call.say_outside_reason()
    return call.result.name


def begin_run(own: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Datasets calls these only for what it has not found in its cache."""
    runs.begin()
    return own(*args, **kwargs)


def start_pool(initialise: Original, pool: Any, /, *args: Any, **kwargs: Any) -> None:
    call = runs.current.get()
    if call is None or call.for_workers is None or sys.platform != "linux":
        return initialise(pool, *args, **kwargs)
    from .._workers import shipments

    arguments, call.for_workers = call.for_workers, None
    call.shipment = shipments.start(
        pool, arguments, functools.partial(initialise, pool, *args, **kwargs)
    )


def run_in_pool(
    own: Original, /, pool: Any, func: Any, *args: Any, kwargs_iterable: Any, **kwargs: Any
) -> Any:
    runs.begin()
    call = runs.current.get()
    if call is not None and call.shipment is not None and call.shipment.pool is pool:
        own = functools.partial(call.shipment.run, own)
        call.ending.callback(call.shipment.close)
        call.shipment = None
    if call is None or call.observation is None:
        return own(pool, func, *args, kwargs_iterable=kwargs_iterable, **kwargs)
    from .._caches.outside import workers

    jobs, job = list(kwargs_iterable), workers.ObservedJob(func, call.observation.start)
    messages = own(pool, job, *args, kwargs_iterable=jobs, **kwargs)
    return workers.without_findings(messages, functools.partial(call.result.note_job, jobs))


RULES: Rules = {
    # The first is the process's file system clients. Iterating sets the second anew.
    "datasets:IterableDataset": Rule(ignored=["_IterableDataset__hffs_cache", "_state_dict"]),
    "datasets:_BaseExamplesIterable": Rule(ignored=["_state_dict"]),
}
