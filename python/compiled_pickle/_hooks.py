"""Runs our patches when a library is imported, without ever breaking that import."""

import warnings
from collections.abc import Callable
from types import ModuleType

import wrapt

#: What each hook that has run could not do, by the feature's name. None if it worked.
outcomes: dict[str, str | None] = {}


def attempt(feature: str, patch: Callable[[], object]) -> None:
    """Run `patch`. If it fails, warn that `feature` is off."""
    try:
        patch()
    except Exception as error:
        outcomes[feature] = f"{type(error).__name__}: {error}"
        warnings.warn(
            f"compiled_pickle: {feature} is off, because this version's internals were not "
            f"recognised ({outcomes[feature]}). Run `compiled-pickle doctor` for a report.",
            RuntimeWarning,
            stacklevel=2,
        )
    else:
        outcomes.setdefault(feature, None)


def when_imported(module: str, feature: str, patch: Callable[[ModuleType], object]) -> None:
    """Attempt `patch(module)` once the module is imported, which may be now."""
    wrapt.register_post_import_hook(lambda found: attempt(feature, lambda: patch(found)), module)
