"""Gives Datasets our fingerprint for the values that use PyTorch, and follows its cached calls."""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ... import _core, _settings
from ..._fingerprint.walks import Scope
from ..._torch.parts import innermost

if TYPE_CHECKING:
    from ..calls import Call
    from ..transforms import Cache, Transform

Original = Callable[..., Any]

#: The fingerprints of the data sets that were made under our keys, or derived from those.
_our_fingerprints: set[str] = set()
_KEY_LENGTH = 16


def hash_value(own_hash: Original, cls: type, /, value: Any, *args: Any, **kwargs: Any) -> str:
    from .. import keys

    if _settings.current.datasets == "off" or _is_left_to_datasets.get():
        return own_hash(cls, value, *args, **kwargs)
    scope = Scope.CODE if _settings.current.datasets == "all" else Scope.TORCH
    try:
        return keys.key_of(value, scope) or own_hash(cls, value, *args, **kwargs)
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


@dataclasses.dataclass
class Step:
    """The state of one call of `map`, `filter` or `from_generator`."""

    verb: str
    dataset: Any
    given: dict[str, Any]
    cleanup: contextlib.ExitStack
    process: int = dataclasses.field(default_factory=os.getpid)
    has_key: bool = False
    is_ours: bool = False
    is_running: bool = False
    call: "Call | None" = None
    result: Any = None  # a MapResult or a GeneratorResult
    #: Sends the jobs of `num_proc` with their weights shared. `_workers/pools.py` sets it.
    sender: Any = None

    def begin(self) -> None:
        self.is_running = True
        if self.call is not None:
            self.call.begin()


_step: contextvars.ContextVar[Step | None] = contextvars.ContextVar("step", default=None)
#: Set while Datasets hashes what is known to use no PyTorch.
_is_left_to_datasets = contextvars.ContextVar("left to datasets", default=False)


def _current_step() -> Step | None:
    """Return the step in progress, unless it was only inherited by a fork."""
    step = _step.get()
    return step if step is not None and step.process == os.getpid() else None


@contextlib.contextmanager
def _track_step(verb: str, dataset: Any, given: dict[str, Any]) -> Iterator[Step]:
    with contextlib.ExitStack() as cleanup:
        step = Step(verb, dataset, given, cleanup)
        cleanup.callback(_step.reset, _step.set(step))
        cleanup.callback(_rejoin_environment, os.environ)
        yield step
        if step.call is not None:
            step.call.report_restored()


def _rejoin_environment(first: Any) -> None:
    """Make `os.environ` share its data with `first` again. Datasets rebinds it to a copy after a
    pool, and a cache could then not check what modules read from the original."""
    copy: Any = os.environ
    if copy is not first and type(copy) is type(first) and copy._data is not first._data:
        for name in first._data.keys() - copy._data.keys():
            del first._data[name]
        first._data.update(copy._data)
        copy._data = first._data


def _follows_ours(fingerprint: object) -> bool:
    """Whether it is one of our fingerprints, or contains one after `concatenate_datasets`."""
    if not _our_fingerprints or type(fingerprint) is not str or _settings.current.datasets == "off":
        return False
    parts = (fingerprint[at : at + _KEY_LENGTH] for at in range(0, len(fingerprint), _KEY_LENGTH))
    return fingerprint in _our_fingerprints or not _our_fingerprints.isdisjoint(parts)


def _own_key(compute: Callable[[], str]) -> str:
    token = _is_left_to_datasets.set(True)
    try:
        return compute()
    finally:
        _is_left_to_datasets.reset(token)


def _open_call(
    step: Step, transform: "Transform", cache: "Cache", own_key: Callable[[], str]
) -> str | None:
    """Set `step.call` and return None, or return a key if the call is not to be tracked."""
    from .. import calls, keys, misses

    step.has_key, setting = True, _settings.current.datasets
    follows = step.is_ours = _follows_ours(transform.input)
    home = str(getattr(misses.function_of(transform.function), "__module__", ""))
    uses_torch = setting != "off" and transform.uses_torch()
    if setting == "off" or (home.partition(".")[0] == "datasets" and not uses_torch):
        return own_key()
    if uses_torch or follows or setting == "all":
        try:
            reports_new_input = uses_torch or not follows
            call = calls.Call(transform, cache._replace(reports_new_input=reports_new_input))
            call.reuses_rows = uses_torch
            step.call, step.is_ours = step.cleanup.enter_context(call), True
            return None
        except _core.FingerprintError as error:
            if uses_torch or setting == "all":
                warnings.warn(f"Datasets cannot cache this: {error}", stacklevel=2)
                step.is_ours = False
                return keys.random_key(_KEY_LENGTH)
    key = _own_key(own_key)
    if not calls.can_observe():
        return key
    from ..plain_calls import PlainCall

    step.call = step.cleanup.enter_context(PlainCall(transform, cache, key))
    return None


def _after_each_call(function: Any, then: Callable[[], object]) -> Any:
    if function is None or inspect.iscoroutinefunction(function):
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        then()
        return result

    return call


class _StopRepeat(BaseException):
    """Ends a repeated run once it has loaded what was needed."""


def _repeat_rows(
    dataset: Any, verb: str, given: dict[str, Any], is_done: Callable[[], bool]
) -> None:
    from .. import keys

    def stop_if_done() -> None:
        if is_done():
            raise _StopRepeat

    function = _after_each_call(given.get("function"), stop_if_done)
    uncached = {"keep_in_memory": True, "load_from_cache_file": False, "cache_file_name": None}
    changed = {"function": function, "new_fingerprint": keys.random_key(), "num_proc": None}
    with contextlib.suppress(_StopRepeat):
        getattr(dataset, verb)(**given | uncached | changed)


def _repeat_generator(
    generator: Any, keywords: dict[str, Any], is_done: Callable[[], bool]
) -> None:
    for _ in generator(**keywords):
        if is_done():
            break


def _folder_of(dataset: Any, file_name: str | None) -> str | None:
    """Where Datasets looks for the result of a map, if it does."""
    if file_name is None and dataset.cache_files and sys.modules["datasets"].is_caching_enabled():
        file_name = dataset.cache_files[0]["filename"]
    return None if file_name is None else os.path.dirname(os.path.abspath(file_name))


def _later_fingerprint(own_update: Original, /, fingerprint: str, *args: Any, **kwargs: Any) -> str:
    """Derive a fingerprint as Datasets does, and note how, since the key that it builds on may
    still be provisional."""
    updated = own_update(fingerprint, *args, **kwargs)
    if _follows_ours(fingerprint):
        _our_fingerprints.add(updated)
    if (step := _current_step()) and step.dataset is not None and step.result:
        step.result.note_step(fingerprint, updated, lambda key: own_update(key, *args, **kwargs))
    return updated


def update_fingerprint(own_update: Original, /, *args: Any, **kwargs: Any) -> str:
    given = dict(zip(("fingerprint", "transform", "transform_args"), args, strict=False)) | kwargs
    step, arguments = _current_step(), given.get("transform_args", {})
    is_due = step and step.dataset is not None and not (step.has_key or step.is_running)
    if step is None or not is_due or "function" not in arguments:
        return _later_fingerprint(own_update, *args, **kwargs)
    from ..transforms import Cache, Transform
    from . import arrow_files
    from .map_results import MapResult

    dataset = step.dataset
    others = {name: arguments[name] for name in sorted(arguments) if name != "function"}
    others["transform"] = given["transform"]
    if (formatter := dataset.format["format_kwargs"].get("transform")) is not None:
        others["format"] = formatter
    transform = Transform(
        step.verb,
        arguments["function"],
        others,
        others.get("fn_kwargs") or {},
        dataset._fingerprint,
        functools.partial(_repeat_rows, dataset, step.verb, step.given),
        workers=step.given.get("num_proc") or 0,
    )
    folder = _folder_of(dataset, step.given.get("cache_file_name"))
    files = tuple(each["filename"] for each in dataset.cache_files)
    has_result = functools.partial(arrow_files.exist, folder)
    cache = Cache(folder, has_result, _KEY_LENGTH, files, str(dataset.split))
    key = _open_call(step, transform, cache, functools.partial(own_update, *args, **kwargs))
    if step.call is None:
        return str(key)
    step.result = MapResult(step.call, dataset, step.given)
    return step.result.key


def cache_file_path(
    own: Original, dataset: Any, /, fingerprint: str, *args: Any, **kwargs: Any
) -> str:
    path, step = own(dataset, fingerprint, *args, **kwargs), _current_step()
    if step and step.dataset is not None and step.result and step.result.diverts(fingerprint):
        folder = sys.modules["datasets.fingerprint"].get_temporary_cache_files_directory()
        return os.path.join(folder, os.path.basename(path))
    return path


def _row_and_call_counts(rows: int, given: dict[str, Any]) -> set[int]:
    if not given.get("batched"):
        return {rows}
    size = given.get("batch_size", 1000)
    size = size if size and size > 0 else rows
    if given.get("drop_last_batch"):
        rows -= rows % size
    return {rows, -(-rows // size)}


def _run_step(verb: str, own: Original, dataset: Any, args: Any, kwargs: Any) -> Any:
    names = list(inspect.signature(own).parameters)[1:] if len(args) > 1 else ["function"]
    with _track_step(verb, dataset, dict(zip(names, args, strict=False)) | kwargs) as step:
        result = own(dataset, *args, **kwargs)
        if step.result is not None and step.is_running:
            step.result.store(result, _row_and_call_counts(len(dataset), step.given))
    if step.is_ours:
        _our_fingerprints.add(getattr(result, "_fingerprint", ""))
    return result


def map_rows(own_map: Original, dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
    step = _current_step()
    if step and step.verb == "filter" and step.dataset is dataset and not step.is_running:
        return own_map(dataset, *args, **kwargs)
    return _run_step("map", own_map, dataset, args, kwargs)


def clean_up(own: Original, dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
    from .. import records
    from . import arrow_files

    removed = own(dataset, *args, **kwargs)
    if dataset.cache_files:
        folder = os.path.dirname(os.path.abspath(dataset.cache_files[0]["filename"]))
        records.discard_unused(folder, functools.partial(arrow_files.exist, folder))
    return removed


def filter_rows(own_filter: Original, dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _run_step("filter", own_filter, dataset, args, kwargs)


def from_generator(own: Original, /, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip(inspect.signature(own).parameters, args, strict=False)) | kwargs
    with _track_step("from_generator", None, given) as step:
        dataset = own(*args, **kwargs)
        if step.result is not None and step.is_running and step.result.store({1, len(dataset)}):
            dataset = own(*args, **kwargs)  # it now hits, under the final key
    if step.is_ours:
        _our_fingerprints.add(getattr(dataset, "_fingerprint", ""))
    return dataset


def create_config_id(
    own: Original, config: Any, /, config_kwargs: Any, *args: Any, **kwargs: Any
) -> str:
    compute, step = functools.partial(own, config, config_kwargs, *args, **kwargs), _current_step()
    if step is None or step.verb != "from_generator" or "generator" not in config_kwargs:
        return compute()
    if step.has_key or step.is_running:
        return step.result.name if step.result and step.result.is_moved else compute()
    from ..transforms import Cache, Transform
    from . import generator_results

    root = step.given.get("cache_dir") or sys.modules["datasets"].config.HF_DATASETS_CACHE
    path, prefix = os.path.join(os.path.expanduser(str(root)), "generator"), f"{config.name}-"
    folder = None if "://" in path else os.path.abspath(path)
    arguments = {name: config_kwargs[name] for name in sorted(config_kwargs)}
    arguments["features"] = args[0] if args else kwargs.get("custom_features")
    generator, keywords = config_kwargs["generator"], config_kwargs.get("gen_kwargs") or {}
    repeat = functools.partial(_repeat_generator, generator, keywords)
    transform = Transform(step.verb, generator, arguments, keywords, "", repeat)
    transform = transform._replace(workers=step.given.get("num_proc") or 0)
    has_result = functools.partial(generator_results.is_stored, str(folder), prefix)
    cache = Cache(folder, has_result, _KEY_LENGTH, (folder,) if folder else ())
    key = _open_call(step, transform, cache, lambda: compute().removeprefix(prefix))
    if step.call is None or folder is None:
        call, step.call = step.call, None
        return prefix + (str(key) if call is None else call.key)
    step.result = generator_results.GeneratorResult(step.call, prefix, step.cleanup)
    return step.result.name


def _rows_of(step: Step) -> Any:
    return step.result.rows if step.dataset is not None and step.result is not None else None


def open_writer(own: Original, writer: Any, /, *args: Any, **kwargs: Any) -> None:
    if temporary_files := sys.modules.get("compiled_pickle._caches.rows.temporary_files"):
        temporary_files.note(kwargs.get("path"))
    own(writer, *args, **kwargs)


def map_shard(own: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Begin the run. Datasets calls this only after a miss."""
    if (step := _current_step()) is None or step.is_running:
        return own(*args, **kwargs)
    step.begin()
    call, rows = step.call, _rows_of(step)
    if call is not None and rows is not None and not args and (plan := rows.plan()):
        assert call.observation is not None
        messages, tally = plan(own, kwargs, call.observation.collector, call.call_ended)
        rows.add(tally)
        return messages
    if call is not None and call.watches_first_call and "function" in kwargs:
        kwargs["function"] = _after_each_call(kwargs["function"], call.call_ended)
    return own(*args, **kwargs)


def prepare_split(own: Original, /, *args: Any, **kwargs: Any) -> Any:
    if (step := _current_step()) is not None and step.verb == "from_generator":
        step.begin()
    return own(*args, **kwargs)


def step_with_workers() -> Step | None:
    """Return the current step if it has `num_proc`. Any other pool is the transform's own."""
    step = _current_step()
    return step if step is not None and step.given.get("num_proc") else None


def run_in_pool(
    own: Original, /, pool: Any, func: Any, *args: Any, kwargs_iterable: Any, **kwargs: Any
) -> Any:
    if (step := step_with_workers()) is None:
        return own(pool, func, *args, kwargs_iterable=kwargs_iterable, **kwargs)
    step.begin()
    if step.sender is not None and step.sender.pool is pool:
        own = functools.partial(step.sender.run, own)
        step.cleanup.callback(step.sender.close)
    if (call := step.call) is not None and call.observation is None:
        call.has_changed_workers = True
    if call is None or call.observation is None:
        return own(pool, func, *args, kwargs_iterable=kwargs_iterable, **kwargs)
    from . import observed_jobs

    jobs, observation, rows = list(kwargs_iterable), call.observation, _rows_of(step)

    def take(rank: int | None, result: observed_jobs.JobResult) -> None:
        for found in result.found:
            observation.add(found)
        call.has_changed_workers |= result.has_changed
        if result.report is not None:
            rows.add(result.report)
        if step.dataset is not None:
            step.result.note_job(next(job for job in jobs if job.get("rank") == rank), result)

    job = observed_jobs.ObservedJob(
        func, observation.start, call.cache.own_files, call.watches_first_call, rows and rows.plan()
    )
    return observed_jobs.without_findings(
        own(pool, job, *args, kwargs_iterable=jobs, **kwargs), take
    )
