"""Hooks for what raises no audit event: the environment, `os.stat`, and native readers.

`_patches.py` lists where each goes. They are applied when the first run is observed, and do nothing
between runs.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ... import _outside, _patches
from ..._torch import ambient
from . import callers

_Function = Callable[..., Any]
_PATH_NAMES = ("filename", "path")
_VOCABULARY_NAMES = ("vocab", "merges")
_is_tracing: Callable[[], bool] = bool


def _bind_torch(torch: Any) -> None:
    global _is_tracing
    _is_tracing = ambient.tracing_test(torch)
    _outside.bind(callers.role_of, ambient.frame_callback_setter(torch))


@functools.cache
def prepare() -> str | None:
    """Add every hook. Return why runs cannot be observed, if they cannot."""
    _outside.bind(callers.role_of, lambda callback: None)
    _patches.when_imported("torch", "outside_inputs", _bind_torch)
    _patches.announce(_patches.Event.OBSERVED_RUN)
    return None if _outside.add_hook() else "another audit hook refused the one that observes files"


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


def _note_paths(
    event: int, args: tuple[Any, ...], kwargs: dict[str, Any], names: tuple[str, ...] = _PATH_NAMES
) -> None:
    for value in (*args, *map(kwargs.get, names)):
        if isinstance(value, str | os.PathLike):
            _outside.note(event, value)


def read_first(original: _Function, /, *args: Any, **kwargs: Any) -> Any:
    _note_paths(_outside.READ, args[:1], kwargs)
    return original(*args, **kwargs)


def read_second(original: _Function, /, *args: Any, **kwargs: Any) -> Any:
    _note_paths(_outside.READ, args[1:2], kwargs)
    return original(*args, **kwargs)


def write_second(original: _Function, /, *args: Any, **kwargs: Any) -> Any:
    _note_paths(_outside.WRITE, args[1:2], kwargs)
    return original(*args, **kwargs)


def update_first(original: _Function, /, *args: Any, **kwargs: Any) -> Any:
    _note_paths(_outside.UPDATE, args[:1], kwargs)
    return original(*args, **kwargs)


def update_tree(original: _Function, /, *args: Any, **kwargs: Any) -> Any:
    _note_paths(_outside.UPDATE_TREE, args[:1], kwargs)
    return original(*args, **kwargs)


def read_vocabulary(original: _Function, /, *args: Any, **kwargs: Any) -> Any:
    _note_paths(_outside.READ, args[:2], kwargs, _VOCABULARY_NAMES)
    return original(*args, **kwargs)


def vocabulary_loader(place: _patches.Place) -> Any:
    """The original is a class method of an extension module, which cannot be called unbound."""
    original = getattr(place.owner, place.name)

    @functools.wraps(original)
    def from_file(*args: Any, **kwargs: Any) -> Any:
        return read_vocabulary(original, *args, **kwargs)

    from_file.__module__ = place.owner.__module__
    return staticmethod(from_file)


def tap_safetensors() -> Callable[[], None]:
    """Replacing the class would miss those who have imported it by name."""
    safe_open = sys.modules["safetensors"].safe_open
    _outside.tap_constructor(safe_open, True)
    return lambda: _outside.tap_constructor(safe_open, False)


def opened_vocabulary(place: _patches.Place) -> _Function:
    """The models of `tokenizers` read their files in `__new__`, and have no `__init__`."""

    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        _note_paths(_outside.READ, args[:2], kwargs, _VOCABULARY_NAMES)

    __init__.__module__ = place.owner.__module__
    __init__.__qualname__ = f"{place.owner.__qualname__}.__init__"
    return __init__
