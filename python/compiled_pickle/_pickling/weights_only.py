"""Lets `torch.load(weights_only=True)` load compiled modules. See docs/security.md."""

import functools
import pickle
import sys
from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from . import untrusted
from .loaded_modules import UnfinishedModule

#: All but the first need a Record, which an untrusted file can get only from the first.
_LOADERS = [_core._safe_record, _core._module, _core._forward, _core._in_place]


def allow_loaders() -> Callable[[], object]:
    torch.serialization.add_safe_globals(_LOADERS)
    return lambda: torch._weights_only_unpickler._remove_safe_globals(_LOADERS)


def load(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run a load with compiled objects held back, and release them once it is over."""
    if untrusted.is_asked_by_file():  # one of a file's pickles, which all end together
        return original(*args, **kwargs)
    steps: list[Callable[[], object]] = []
    token = untrusted.current.set(untrusted.Load(sys._getframe(), steps))
    try:
        loaded = original(*args, **kwargs)
        for step in steps:
            step()
    finally:
        untrusted.current.reset(token)
    return loaded


def load_file(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Wrap torch's `_load` and `_legacy_load`, which do all that `torch.load` does with a file's
    objects. Their third argument is the module that unpickles, from torch 2.0 to 2.16."""
    unpickler = args[2] if len(args) > 2 else kwargs.get("pickle_module")
    if unpickler is torch._weights_only_unpickler:
        return load(original, *args, **kwargs)
    return original(*args, **kwargs)


def _skip_kernels(record: object, *payloads: object) -> _core.Record:
    if not isinstance(record, _core.Record):
        raise pickle.UnpicklingError("malformed kernels: they belong to no compile record")
    return record


def _skip_carrier(*arguments: object) -> None:
    return None


def _load_forward(record: Any, owner: Any) -> Any:
    """Replace `_core._forward` during a load. For an eager record that returns the bare method,
    which the file could call, so guard it until the load ends."""
    method, under_way = _core._forward(record, owner), untrusted.current.get()
    if record.kind != "eager" or under_way is None:
        return method

    def guarded(*args: Any, **kwargs: Any) -> Any:
        return untrusted.call(method, *args, **kwargs)

    def unguard() -> None:
        vars(owner).update({k: method for k, value in vars(owner).items() if value is guarded})

    under_way.last_steps.append(unguard)
    return functools.update_wrapper(guarded, method, updated=())


_WHILE_LOADING = {
    "compiled_pickle._kernels.keeping.load_kernels": _skip_kernels,
    "compiled_pickle._kernels.carriers.load_carrier": _skip_carrier,
    # Torch sets the state of allowed classes only. No pickle can spell a name with a line break,
    # so a file cannot create this class for itself, or give it to another object.
    "compiled_pickle\nUnfinishedModule": UnfinishedModule,
}


def allowed_globals(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    allowed = original(*args, **kwargs)
    if untrusted.current.get() is None:
        return allowed
    allowed = {**allowed, **_WHILE_LOADING}
    if "compiled_pickle._core._forward" in allowed:
        allowed["compiled_pickle._core._forward"] = _load_forward
    return allowed
