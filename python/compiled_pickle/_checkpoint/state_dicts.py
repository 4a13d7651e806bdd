"""state_dict() and load_state_dict(), and the setting that gives every module their behaviour."""

import contextvars
import functools
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import _core, _settings
from .._core import plain_key
from .._hooks import when_imported
from .._torch import loading
from .._torch.loading import METADATA
from .._torch.names import ORIGINAL
from . import compilation

_PARALLEL = "module."  # what DistributedDataParallel and DataParallel put before every key

#: True while the outermost module's state_dict() runs: it alone rewrites the keys.
_saving = contextvars.ContextVar("compiled_pickle.saving", default=False)


def _renamed(state: Mapping[str, Any], names: Mapping[str, str]) -> "OrderedDict[str, Any]":
    renamed: OrderedDict[str, Any] = OrderedDict()
    for key, value in state.items():
        name = names.get(key, key)
        if name in renamed:
            other = next(other for other in state if names.get(other, other) == name)
            raise ValueError(f"the keys {other!r} and {key!r} would both become {name!r}")
        renamed[name] = value
    return renamed


def _plain_metadata(metadata: Mapping[str, Any], wrapped: set[str] | None) -> dict[str, Any]:
    """A wrapper and its original come to share a path. The original's entry is the later."""
    return {plain_key(path, wrapped, of_module=True): local for path, local in metadata.items()}


def _note_compilation(model: Any, prefix: str, metadata: Any, wrapped: set[str] | None) -> None:
    noted: dict[str, list[Any]] = {}
    if wrapped is not None:  # tells `repair` that these keys are plain already
        noted[prefix[:-1]] = []
    for path, module in loading.walk(model, prefix):
        for entry in compilation.entries_of(module):
            noted.setdefault(plain_key(path[:-1], wrapped, of_module=True), []).append(entry)
    for path, entries in noted.items():
        record = {"version": _core.FORMAT_VERSION, "compiled": entries}
        metadata[path] = {**metadata.get(path, {}), compilation.KEY: record}


def _save(model: Any, prefix: str, collect: Callable[[], Any]) -> Any:
    token = _saving.set(True)
    try:
        state = collect()
    finally:
        _saving.reset(token)
    wrapped = loading.originals(model, prefix)
    names = {key: plain_key(key, wrapped) for key in state if key.startswith(prefix)}
    if any(key != name for key, name in names.items()):
        renamed = _renamed(state, names)
        state.clear()
        state.update(renamed)
    if (metadata := getattr(state, METADATA, None)) is not None:
        plain = _plain_metadata(metadata, wrapped)
        metadata.clear()
        metadata.update(plain)
        _note_compilation(model, prefix, metadata, wrapped)
    return state


def state_dict(model: Any, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
    """Return the state dict that `model` would have if nothing in it were compiled.

    No tensor is copied. What was compiled, and how, is noted as plain data in its metadata.
    """
    arguments: dict[str, Any] = {"prefix": prefix} if prefix else {}
    if keep_vars:
        arguments["keep_vars"] = True
    return _save(model, prefix, lambda: model.state_dict(**arguments))


def _match_namesakes(keys: Iterable[str], plain: Iterable[str]) -> dict[str, str]:
    """For a model with a real child of the wrappers' name, where no key explains itself. Keys that
    are alike but for that segment are paired by how often they have it."""
    groups: dict[str, tuple[list[str], list[str]]] = {}
    for side, names in enumerate((keys, plain)):
        for name in sorted(names, key=len):
            groups.setdefault(plain_key(name), ([], []))[side].append(name)
    return {
        key: name
        for found, wanted in groups.values()
        if len(found) == len(wanted)
        for key, name in zip(found, wanted, strict=True)
    }


def _parallel_change(model: Any, keys: Iterable[str]) -> Callable[[str], str]:
    """Adds or removes DistributedDataParallel's prefix, if every key needs it."""
    import torch

    root = loading.innermost(model)
    prefixed = {key.startswith(_PARALLEL) for key in keys}
    parallel = torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel
    if prefixed == {False} and isinstance(root, parallel):
        return lambda key: (_PARALLEL + key).removesuffix(".")
    if prefixed == {True} and not hasattr(root, _PARALLEL[:-1]):
        return lambda key: f"{key}.".removeprefix(_PARALLEL).removesuffix(".")
    return lambda key: key


def _for_model(model: Any, state: Mapping[str, Any], wrapped: set[str] | None) -> Any:
    """The state under the keys of the model's plain twin."""
    if wrapped is None:
        names = {key: plain_key(key) for key in state if isinstance(key, str)}
    else:
        matched = _match_namesakes(state, state_dict(model))
        names = {key: matched.get(key, key) for key in state}
    change = _parallel_change(model, names.values())
    plain = _renamed(state, {key: change(name) for key, name in names.items()})
    if (metadata := getattr(state, METADATA, None)) is not None:
        kept = _plain_metadata(metadata, None) if wrapped is None else metadata
        moved: dict[str, Any] = {}
        for path, local in kept.items():
            moved[change(path)] = {**moved.get(change(path), {}), **local}
        setattr(plain, METADATA, moved)
    return plain


def _load(model: Any, state: Mapping[str, Any], compile: bool, load: Callable[[Any], Any]) -> Any:
    if not isinstance(state, Mapping):
        raise TypeError(f"expected a state dict, not a {type(state).__name__}")
    wrapped = loading.originals(model)
    plain = _for_model(model, state, wrapped)
    metadata = getattr(plain, METADATA, None)
    if compile and metadata is None:
        warnings.warn("this state dict has no metadata, so nothing is compiled", stacklevel=3)
    steps = compilation.plan(model, metadata or {}) if compile else []
    if metadata is not None:  # torch looks each module up by its real path
        paths = (path[:-1] for path, _ in loading.walk(model))
        local = {path: metadata.get(plain_key(path, wrapped, of_module=True)) for path in paths}
        metadata.update({path: dict(entry) for path, entry in local.items() if entry})
    loading.accept_plain_keys()
    token = loading.loading_plain.set(True)
    try:
        result = load(plain)
    except RuntimeError as error:
        if wrapped is None and error.args and isinstance(error.args[0], str):
            error.args = (error.args[0].replace(f"{ORIGINAL}.", ""), *error.args[1:])
        raise
    finally:
        loading.loading_plain.reset(token)
    for keys in result if isinstance(result, tuple) else ():
        keys[:] = [plain_key(key, wrapped) for key in keys]
    for step in steps:
        step()
    return result


def load_state_dict(
    model: Any,
    state: Mapping[str, Any],
    strict: bool = True,
    assign: bool = False,
    *,
    compile: bool = False,
) -> Any:
    """Load `state` into `model`, whichever parts of either were compiled.

    `strict`, `assign` and the result are those of `nn.Module.load_state_dict`, with plain keys.

    Args:
        compile: Also compile, lazily, what was compiled in the model that `state_dict` saved.
            Only known backends, modes and options are accepted.
    """
    arguments = {"strict": strict, **({"assign": True} if assign else {})}  # assign: torch 2.1
    return _load(model, state, compile, lambda plain: model.load_state_dict(plain, **arguments))


def _is_portable() -> bool:
    return _settings.current.portable_state_dicts


def _patch_modules(torch: Any) -> None:
    module_type = torch.nn.Module
    save, load = module_type.state_dict, module_type.load_state_dict

    @functools.wraps(save)
    def portable_save(self: Any, *args: Any, **kwargs: Any) -> Any:
        collect = functools.partial(save, self, *args, **kwargs)
        if not _is_portable() or _saving.get():
            return collect()
        return _save(self, args[1] if len(args) > 1 else kwargs.get("prefix", ""), collect)

    @functools.wraps(load)
    def portable_load(self: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        if not (_is_portable() or loading.loading_plain.get()):
            return load(self, state_dict, *args, **kwargs)
        # A class's own load_state_dict may call this again, for itself or for a child.
        return _load(self, state_dict, False, lambda plain: load(self, plain, *args, **kwargs))

    module_type.state_dict, module_type.load_state_dict = portable_save, portable_load


@functools.cache
def _install() -> None:
    when_imported("torch", "portable state dicts", _patch_modules)
    when_imported(
        "torch.distributed.checkpoint.state_dict",
        "portable state dicts in torch.distributed.checkpoint",
        lambda module: loading.accept_plain_names(module, _is_portable),
    )


def install_when_wanted() -> None:
    """nn.Module is left alone until the setting is first turned on."""
    _settings.listeners.append(lambda: _is_portable() and _install())
    _settings.listeners[-1]()
