"""configure()."""

import dataclasses
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

from . import _settings

_UNCHANGED: Any = object()


class _Restorer(AbstractContextManager[None]):
    def __init__(self, previous: dict[str, Any]) -> None:
        self._previous = previous

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        _settings.publish(dataclasses.replace(_settings.current, **self._previous))


def _checked_overrides(overrides: dict[str, Any]) -> dict[str, Any]:
    if not all(isinstance(name, str) for name in overrides):
        raise TypeError("on_load's keys must be names of torch.compile's arguments")
    if "disable" in overrides:
        raise ValueError("to load without compiling, use on_load='eager'")
    if overrides.get("mode") is not None and overrides.get("options") is not None:
        raise ValueError("on_load may give mode or options, but torch.compile refuses both")
    return dict(overrides)


def configure(
    *,
    datasets: Literal["torch", "all", "off"] = _UNCHANGED,
    on_load: Literal["eager"] | dict[str, Any] | None = _UNCHANGED,
    portable_state_dicts: bool = _UNCHANGED,
    load_kernels: bool = _UNCHANGED,
    explain_misses: bool | None = _UNCHANGED,
    ignore: Sequence[str] = _UNCHANGED,
    observe: bool = _UNCHANGED,
    row_cache_size: int | str = _UNCHANGED,
) -> AbstractContextManager[None]:
    """Change settings for this process and for the workers that it starts from now on.

    In a `with` statement, the settings that were named are restored on the way out.

    Args:
        datasets: Which values Datasets hashes with `fingerprint`: those that use PyTorch
            ("torch", the default), those and any that hold code ("all"), or none ("off").
        on_load: "eager" loads compiled objects as their eager twins. A dict overrides their
            `torch.compile` arguments. None, the default, loads them as they were saved.
        portable_state_dicts: Make every module's `state_dict()` and `load_state_dict()` behave
            as this package's functions of those names.
        load_kernels: False ignores the kernels that a pickle carries.
        explain_misses: What a transform that uses PyTorch says when it misses its cache after an
            earlier run: one line (None, the default), all that has changed (True), or nothing.
        ignore: Glob patterns over the paths that `explain` prints, such as "*.output_dir". What
            matches counts in no fingerprint. The list replaces the earlier one.
        observe: False stops caches from noticing the files, environment variables and packages
            that a transform reads.
        row_cache_size: The most that stored calls of `map` and `filter` may take, in bytes or as
            "20GB", the default. The least recently used go first. 0 stores and reuses none.
    """
    changes = {name: value for name, value in locals().items() if value is not _UNCHANGED}
    if isinstance(on_load, dict):
        changes["on_load"] = _checked_overrides(on_load)
    previous = {name: getattr(_settings.current, name) for name in changes}
    _settings.publish(dataclasses.replace(_settings.current, **changes))
    return _Restorer(previous)
