"""Hooks for what raises no audit event: the environment, `os.stat`, and native code.

`_patches.py` lists where each goes. They are applied when the first run is observed, and do nothing
between runs.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from ... import _outside, _patches
from ..._torch import ambient
from .. import limits
from . import callers

_Function = Callable[..., Any]
_is_tracing: Callable[[], bool] = bool


def _bind_torch(torch: Any) -> None:
    global _is_tracing
    _is_tracing = ambient.tracing_test(torch)
    _outside.bind(set_eval_frame=ambient.frame_callback_setter(torch))


@functools.cache
def prepare() -> str | None:
    """Add every hook. Return why runs cannot be observed, if they cannot."""
    _outside.bind(callers.role_of, lambda callback: None)
    _patches.when_imported("torch", "outside_inputs", _bind_torch)
    _patches.announce(_patches.Event.OBSERVED_RUN)
    return None if _outside.add_hook() else "another audit hook refused the one that observes files"


def hook_libraries() -> None:
    """Call this as each run begins, for the libraries that have been loaded since the last."""
    if _patches.is_on("native_readers"):
        try:
            _outside.hook_libraries()
        except OSError as error:
            _patches.features["native_readers"].fault = str(error)
            limits.say(f"caches cannot see the files that native code opens: {error}")


def after_import(place: _patches.Place) -> _Function:
    return _outside.Tap(place.get(), _outside.IMPORTED, "spec")


def probe(place: _patches.Place) -> _Function:
    return _outside.Tap(place.get(), _outside.PROBE, "path")


def follow_link(place: _patches.Place) -> _Function:
    return _outside.Tap(place.get(), _outside.FOLLOW_LINK, "path")


def variable_reader(place: _patches.Place) -> _Function:
    """Dynamo traces through `os.environ`, so this one is Python."""
    original = place.get()

    @functools.wraps(original)
    def __getitem__(self: Any, key: Any) -> Any:
        if not _is_tracing():
            _outside.note_variable(key)
        return original(self, key)

    return __getitem__


def variable_lister(place: _patches.Place) -> _Function:
    original = place.get()

    @functools.wraps(original)
    def __iter__(self: Any) -> Iterator[Any]:
        if not _is_tracing():
            _outside.note(_outside.LIST_VARIABLES, None)
        return original(self)

    return __iter__
