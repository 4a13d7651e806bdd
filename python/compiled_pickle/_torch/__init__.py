"""The only package that names a private torch attribute or depends on torch's version.

Importing it imports no torch. The modules that need torch are imported once torch is.
"""

from importlib import import_module

from .._hooks import when_imported
from . import admission, lazy, names, records


def _patch_when_imported(library: str, feature: str, module: str) -> None:
    when_imported(library, feature, lambda _: import_module(f"{__name__}.{module}").install())


def install() -> None:
    names.bind()
    lazy.bind()
    records.bind()
    admission.bind()
    _patch_when_imported("torch", "pickling compiled modules", "modules")
    _patch_when_imported("torch", "dropping Dynamo's marks from tensors", "tensor_marks")
    _patch_when_imported("torch", "recording backends", "backends")
    _patch_when_imported("torch", "forking after parallel kernels", "forking")
    _patch_when_imported("torch._dynamo", "recognising compiled objects", "dynamo")
    _patch_when_imported("torch.export.exported_program", "pickling exported programs", "export")
