"""The one patch on `nn.Module.load_state_dict`, which three features share."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

from .. import _patching, _settings
from .._core import plain_key
from .._torch.names import ORIGINAL
from . import pretrained
from .state_dicts import load_plain, loading_plain


def _misnamed(missing: Iterable[str], unexpected: Iterable[str]) -> dict[str, str]:
    """Return the model's name for each unexpected key that differs from it only by wrappers."""
    wanted = {plain_key(key): key for key in missing}
    found = {key: wanted.get(plain_key(key)) for key in unexpected}
    return {key: own for key, own in found.items() if own is not None and own != key}


def _warn_of_dropped_keys(result: Any) -> None:
    """Warn if `strict=False` dropped keys only because of `_orig_mod`."""
    missing = getattr(result, "missing_keys", ())
    unexpected = getattr(result, "unexpected_keys", ())
    names = _misnamed(missing, unexpected) if missing and unexpected else {}
    if not names:
        return
    key, own = next(iter(names.items()))
    warnings.warn(
        f"compiled_pickle: load_state_dict(strict=False) did not load {len(names)} "
        f"{'key' if len(names) == 1 else 'keys'}, only because of torch.compile's '{ORIGINAL}.': "
        f"the state dict has {key!r}, and the model has {own!r}. Load with "
        "compiled_pickle.load_state_dict(model, state). To be rid of the prefix, use "
        "compiled_pickle.in_place(model) on a model and `compiled-pickle repair` on a file.",
        stacklevel=4,
    )


def load_state_dict(
    load: Callable[..., Any], /, self: Any, state_dict: Any, *args: Any, **kwargs: Any
) -> Any:
    takes_any_keys = _settings.current.portable_state_dicts or loading_plain.get()
    if takes_any_keys and _patching.is_on("portable_state_dicts"):
        # A class's own load_state_dict may call this again, for itself or for a child.
        return load_plain(self, state_dict, False, lambda plain: load(self, plain, *args, **kwargs))
    if not loading_plain.get():
        state_dict = pretrained.with_wrapper_keys(self, state_dict)
    result = load(self, state_dict, *args, **kwargs)
    if _patching.is_on("dropped_keys"):
        _warn_of_dropped_keys(result)
    return result
