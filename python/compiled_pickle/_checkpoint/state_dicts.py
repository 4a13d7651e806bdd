"""state_dict() and load_state_dict()."""

import contextvars
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from .. import _core, _patching
from .._core import plain_key
from .._torch.names import ORIGINAL
from .._torch.state_dicts import METADATA, is_own_member, is_wrapper, originals, walk, wrapped_name
from . import compilation, key_matching
from .patches import PLAIN_KEYS

#: True while the outermost module's state_dict() runs: it alone rewrites the keys.
is_saving = contextvars.ContextVar("compiled_pickle.saving", default=False)
#: True while a state dict with plain keys is being loaded.
loading_plain = contextvars.ContextVar("compiled_pickle.loading_plain", default=False)


def _note_compilation(model: Any, prefix: str, metadata: Any, wrapped: set[str] | None) -> None:
    noted: dict[str, list[Any]] = {}
    if wrapped is not None:  # tells `repair` that these keys are plain already
        noted[prefix[:-1]] = []
    for path, module in walk(model, prefix):
        for entry in compilation.entries_of(module):
            noted.setdefault(plain_key(path[:-1], wrapped, of_module=True), []).append(entry)
    for path, entries in noted.items():
        record = {"version": _core.FORMAT_VERSION, "compiled": entries}
        metadata[path] = {**metadata.get(path, {}), compilation.KEY: record}


def save_plain(model: Any, prefix: str, collect: Callable[[], Any]) -> Any:
    token = is_saving.set(True)
    try:
        state = collect()
    finally:
        is_saving.reset(token)
    wrapped = originals(model, prefix)
    names = {key: plain_key(key, wrapped) for key in state if key.startswith(prefix)}
    if any(key != name for key, name in names.items()):
        renamed = key_matching.renamed(state, names)
        state.clear()
        state.update(renamed)
    if (metadata := getattr(state, METADATA, None)) is not None:
        plain = key_matching.plain_metadata(metadata, wrapped)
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
    return save_plain(model, prefix, lambda: model.state_dict(**arguments))


def load_own_keys(
    load: Callable[..., Any], /, self: Any, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
) -> Any:
    """Wrap `Module._load_from_state_dict`, so that a wrapper passes plain keys on to its original.
    Torch picks each child's keys only after its parent has seen them."""
    if loading_plain.get() and is_wrapper(self):
        names = [key.removeprefix(prefix) for key in state_dict if key.startswith(prefix)]
        moved = {
            f"{prefix}{ORIGINAL}.{name}": state_dict.pop(prefix + name)
            for name in names
            if not is_own_member(self, name.partition(".")[0])
        }
        state_dict.update(moved)
    return load(self, state_dict, prefix, *args, **kwargs)


def load_plain(
    model: Any, state: Mapping[str, Any], compile: bool, load: Callable[[Any], Any]
) -> Any:
    if not isinstance(state, Mapping):
        raise TypeError(f"expected a state dict, not a {type(state).__name__}")
    wrapped = originals(model)
    plain = key_matching.for_model(model, state, None if wrapped is None else state_dict(model))
    metadata = getattr(plain, METADATA, None)
    if compile and metadata is None:
        warnings.warn("this state dict has no metadata, so nothing is compiled", stacklevel=3)
    steps = compilation.plan(model, metadata or {}) if compile else []
    if metadata is not None:  # torch looks each module up by its real path
        paths = (path[:-1] for path, _ in walk(model))
        local = {path: metadata.get(plain_key(path, wrapped, of_module=True)) for path in paths}
        metadata.update({path: dict(entry) for path, entry in local.items() if entry})
    _patching.announce(PLAIN_KEYS)
    if not _patching.is_on("plain_keys"):  # so the keys must be those that torch expects
        plain = key_matching.renamed(plain, {k: wrapped_name(model, k) for k in plain})
    token = loading_plain.set(True)
    try:
        result = load(plain)
    except RuntimeError as error:
        if wrapped is None and error.args and isinstance(error.args[0], str):
            error.args = (error.args[0].replace(f"{ORIGINAL}.", ""), *error.args[1:])
        raise
    finally:
        loading_plain.reset(token)
    if isinstance(result, tuple):  # the missing and the unexpected keys
        for keys in result:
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
    return load_plain(
        model, state, compile, lambda plain: model.load_state_dict(plain, **arguments)
    )
