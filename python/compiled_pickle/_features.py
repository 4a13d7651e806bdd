"""Puts the features together as the package is imported. Their code is loaded when it is used."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

from . import _core, _kernels, _old_paths, _patching, _settings
from ._caches import patches as caches
from ._checkpoint import patches as checkpoint
from ._fingerprint import patches as fingerprint
from ._inputs import patches as inputs
from ._inputs import seeds
from ._kernels import patches as kernels
from ._pickling import lazy, picklers, validation
from ._pickling import patches as pickling
from ._replay import patches as replay
from ._torch import names, recognition, records
from ._workers import patches as workers


@functools.cache
def _load(name: str) -> Any:
    return pkgutil.resolve_name(f"{__package__}.{name}")


def _on_first_use(name: str) -> Callable[..., Any]:
    return lambda *arguments: _load(name)(*arguments)


def _bind_core() -> None:
    """`_core.pyi` has the types of these. `_fingerprint/bindings.py` gives the core the rest."""
    _core.bind(
        # Recognising modules and wrappers.
        module_types=recognition.module_types,
        module_defaults=recognition.module_defaults,
        wrapper_types=recognition.wrapper_types,
        wrapper_codes=recognition.wrapper_codes,
        inline_codes=recognition.inline_codes,
        record_of=records.record_of,
        original_name=names.ORIGINAL,
        children_name=names.CHILDREN,
        context_names=(names.RECORD, names.CONTEXT),
        in_place_name=names.IN_PLACE,
        call_name=names.CALL,
        lazy_check_name=names.LAZY_CHECK,
        wrapper_internals=names.WRAPPER_INTERNALS,
        module_marks=names.MODULE_MARKS,
        function_marks=names.FUNCTION_MARKS,
        # Pickling.
        safe_arguments=validation.SAFE_ARGUMENTS,
        admit=validation.admit,
        reduce_rare=picklers.reduce_rare,
        lazy_function=lazy.lazy_function,
        lazy_module=lazy.lazy_module,
        compile_in_place=lazy.compile_in_place,
        # Checkpoints.
        key_segment=names.ORIGINAL,
        # Kernels.
        carrier_name=names.CARRIER,
        reduce_kernels=_on_first_use("_kernels.keeping:reduce_kernels"),
        reduce_carrying=_on_first_use("_kernels.carriers:reduce_carrying"),
    )
    recognition.add_wrapper_code(lazy.CODE, "original", "record")


def install() -> None:
    for table in (pickling, fingerprint, inputs, caches, checkpoint, kernels, workers, replay):
        _patching.add_table(table)
    _kernels.frame_store = functools.partial(_load, "_replay.storing:")
    _old_paths.install()
    _bind_core()
    _patching.when_imported("torch", "seeds", seeds.note_torch)
    for library, module in (("torch", "loaded_modules"), ("torch._dynamo", "dynamo")):
        prepare = _on_first_use(f"_pickling.{module}:prepare")
        _patching.when_imported(library, "recognising compiled objects", prepare)
    _patching.install()
    _settings.listeners.append(checkpoint.announce_if_portable)
    checkpoint.announce_if_portable()
