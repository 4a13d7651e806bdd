"""Gives the C core the names and functions that it needs. `_core.pyi` says what each one is."""

from importlib import import_module

from . import _core, _patches
from ._kernels import carriers, keeping
from ._pickling import lazy, picklers, validation
from ._torch import names, records


def _bind_when_imported(library: str, module: str) -> None:
    _patches.when_imported(
        library,
        "recognising compiled objects",
        lambda _: import_module(f"{__package__}._torch.pickling.{module}").bind(),
    )


def bind() -> None:
    names.bind()
    _core.bind(
        wrapper_codes=(lazy.TRAMPOLINE,),
        lazy_function=lazy.lazy_function,
        compile_in_place=lazy.compile_in_place,
        record_of=records.record_of,
        admit=validation.admit,
        safe_arguments=validation.SAFE_ARGUMENTS,
        check_picklable=picklers.reduce_rare,
        reduce_kernels=keeping.reduce_kernels,
        reduce_carrying=carriers.reduce_carrying,
    )
    _bind_when_imported("torch", "modules")
    _bind_when_imported("torch._dynamo", "dynamo")
