"""The logic shared by `save_pretrained` in transformers, PEFT, diffusers and the Hub's mixins.

It writes plain keys, as `from_pretrained` builds a model without wrappers. Stock reads its own
prefixed keys back into a model that has the wrappers, so such a model now accepts plain keys too.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from .. import _patching, _settings
from .._core import plain_key
from .._fingerprint.bytecode import nested_codes
from .._torch import state_dicts
from . import key_matching, views
from .patches import SAVED_CLASSES

FEATURE = "save_pretrained"

#: The classes whose `save_pretrained` is patched.
_MODEL_CLASSES = frozenset(target.replace(":", ".") for target in SAVED_CLASSES)

#: No constructor in these packages compiles a child.
_LIBRARIES = frozenset(
    {"builtins", "diffusers", "huggingface_hub", "peft", "torch", "transformers"}
)


def is_model(value: object) -> bool:
    names = (f"{cls.__module__}.{cls.__qualname__}" for cls in type(views.peeled(value)).__mro__)
    return not _MODEL_CLASSES.isdisjoint(names)


def is_portable() -> bool:
    return _settings.current.portable_state_dicts and _patching.is_on("portable_state_dicts")


def with_keys(state: Any, rename: Callable[[str], str]) -> Any:
    """Return a copy of `state` with its keys renamed, or `state` itself if none changes."""
    if not isinstance(state, Mapping):
        return state
    names = {key: new for key in state if isinstance(key, str) and (new := rename(key)) != key}
    # A state dict that has both forms of a key is left for the library to report on.
    names = {key: new for key, new in names.items() if new not in state}
    if not names:
        return state
    result = key_matching.renamed(state, names)
    if (metadata := getattr(state, state_dicts.METADATA, None)) is not None:
        moved = {rename(f"{path}.".lstrip(".")).rstrip("."): v for path, v in metadata.items()}
        setattr(result, state_dicts.METADATA, moved)
    return result


def with_wrapper_keys(model: Any, state: Any) -> Any:
    """Return `state` with `_orig_mod` in its keys wherever `model` has a wrapper."""
    if not (_patching.is_on(FEATURE) and is_model(model) and views.has_wrapper(model)):
        return state
    return with_keys(state, lambda key: state_dicts.own_key(model, key))


def _may_compile_itself(model: Any) -> bool:
    """Whether the user's classes in the model, or their functions, mention compiling."""
    classes = {cls for module in model.modules() for cls in type(module).__mro__}
    own = (cls for cls in classes if str(cls.__module__).partition(".")[0] not in _LIBRARIES)
    pending = [getattr(v, "__func__", v) for cls in own for v in vars(cls).values() if callable(v)]
    seen = set()
    for function in pending:
        if type(function) is not FunctionType or function in seen:
            continue
        seen.add(function)
        pending.append(vars(function).get("__wrapped__"))
        if str(function.__globals__.get("__name__")).partition(".")[0] not in _LIBRARIES:
            names = [name for code in nested_codes(function.__code__) for name in code.co_names]
            if any("compile" in name for name in names):
                return True
            pending += map(function.__globals__.get, names)
    return False


def _fresh_model_with_wrappers(model: Any, construct: Callable[[], Any] | None) -> Any:
    """Return the model that `from_pretrained` would build, without weights, if its constructor
    makes wrappers. Their keys must keep the prefix."""
    import torch

    if construct is None or is_portable() or not _may_compile_itself(model):
        return None
    # A constructor may need more arguments than a config, or refuse the meta device.
    with contextlib.suppress(Exception), torch.random.fork_rng(devices=[]), torch.device("meta"):
        if views.has_wrapper(fresh := construct()):
            return fresh
    return None


class _RenamedStateDict:
    """A view's `state_dict`. It asks the model, so that the wrappers' hooks still run."""

    def __init__(self, view: Any, model: Any, rename: Callable[[str], str]) -> None:
        self._view, self._model, self._rename = view, model, rename

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return with_keys(self._model.state_dict(*args, **kwargs), self._rename)

    def __reduce__(self) -> tuple[Any, ...]:
        """A subclass's way of saving may pickle or copy the view, which then stands alone."""
        return functools.partial, (type(self._view).state_dict, self._view)


def save(
    save_pretrained: Callable[..., Any],
    model: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    construct: Callable[[], Any] | None = None,
    adapt_view: Callable[[Any, Any], None] | None = None,
) -> Any:
    """Call the library's `save_pretrained` on a view of the model without wrappers.

    Args:
        construct: Builds a model as `from_pretrained` does.
        adapt_view: Is given the view and the model, and may change the view before it is saved.
    """
    wrapped = state_dicts.originals(model)
    fresh = _fresh_model_with_wrappers(model, construct) if views.has_wrapper(model) else None

    def rename(key: str) -> str:
        plain = plain_key(key, wrapped)
        return plain if fresh is None else state_dicts.own_key(fresh, plain)

    view = views.without_wrappers(model, like=fresh)
    if view is not model:
        vars(view)["state_dict"] = _RenamedStateDict(view, model, rename)
    if adapt_view is not None:
        adapt_view(view, model)
    # `Trainer` passes a state dict, which it may have taken from a wrapper around the model.
    if "state_dict" in kwargs:
        kwargs = {**kwargs, "state_dict": with_keys(kwargs["state_dict"], rename)}
    return save_pretrained(view, *(with_keys(each, rename) for each in args), **kwargs)
