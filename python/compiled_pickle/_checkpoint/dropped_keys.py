"""Warns when `load_state_dict(strict=False)` drops keys only because of `_orig_mod`."""

import warnings
from typing import Any

from .._core import plain_key
from .._torch.names import ORIGINAL

FEATURE = "dropped_keys"


def _misnamed(missing: list[str], unexpected: list[str]) -> dict[str, str]:
    """Return the model's name for each unexpected key that is a missing one but for wrappers."""
    wanted = {plain_key(key): key for key in missing}
    found = {key: wanted.get(plain_key(key)) for key in unexpected}
    return {key: own for key, own in found.items() if own is not None and own != key}


def warn_of(result: Any, stacklevel: int) -> None:
    """`result` is what `nn.Module.load_state_dict` returned. A strict load would have raised."""
    missing, unexpected = (
        getattr(result, f"{kind}_keys", ()) for kind in ("missing", "unexpected")
    )
    if not (missing and unexpected and (names := _misnamed([*missing], [*unexpected]))):
        return
    key, own = next(iter(names.items()))
    warnings.warn(
        f"compiled_pickle: load_state_dict(strict=False) did not load {len(names)} "
        f"{'key' if len(names) == 1 else 'keys'}, only because of torch.compile's '{ORIGINAL}.': "
        f"the state dict has {key!r}, and the model has {own!r}. Load with "
        "compiled_pickle.load_state_dict(model, state). To be rid of the prefix, use "
        "compiled_pickle.in_place(model) on a model and `compiled-pickle repair` on a file.",
        stacklevel=stacklevel + 1,
    )
