"""Hooks for what raises no audit event: the environment, `os.stat`, and native code.

`patches.py` lists where each goes. They are applied when the first run is observed, and do nothing
between runs.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from .. import _messages, _outside, _patching
from .._torch import ambient
from . import frame_roles
from .patches import OBSERVED_RUN, patch_fault

_Function = Callable[..., Any]
_is_tracing: Callable[[], bool] = bool


def _bind_torch(torch: Any) -> None:
    global _is_tracing
    _is_tracing = ambient.tracing_test(torch)
    _outside.bind(set_eval_frame=ambient.frame_callback_setter(torch))


@functools.cache
def prepare() -> str | None:
    """Add every hook. Return why runs cannot be observed, if they cannot."""
    _outside.bind(frame_roles.role_of, lambda callback: None)
    _patching.when_imported("torch", "outside_inputs", _bind_torch)
    _patching.announce(OBSERVED_RUN)
    if not _outside.add_hook():
        return "another audit hook refused the one that observes files"
    return patch_fault()


def hook_libraries() -> None:
    """Hook the file calls of the native libraries that were loaded since the last run."""
    if _patching.is_on("native_readers"):
        try:
            _outside.hook_libraries()
        except OSError as error:
            _patching.features["native_readers"].fault = str(error)
            _messages.say(f"caches cannot see the files that native code opens: {error}")


def after_import(target: _patching.Target) -> _Function:
    return _outside.Tap(target.get(), _outside.IMPORTED, "spec")


def probe(target: _patching.Target) -> _Function:
    return _outside.Tap(target.get(), _outside.PROBE, "path")


def follow_link(target: _patching.Target) -> _Function:
    return _outside.Tap(target.get(), _outside.FOLLOW_LINK, "path")


def variable_reader(target: _patching.Target) -> _Function:
    """Wrap `os.environ[key]`, in Python because Dynamo traces through it."""
    original = target.get()

    @functools.wraps(original)
    def __getitem__(self: Any, key: Any) -> Any:
        if not _is_tracing():
            _outside.note_variable(key)
        return original(self, key)

    return __getitem__


def variable_lister(target: _patching.Target) -> _Function:
    original = target.get()

    @functools.wraps(original)
    def __iter__(self: Any) -> Iterator[Any]:
        if not _is_tracing():
            _outside.note(_outside.LIST_VARIABLES, None)
        return original(self)

    return __iter__
