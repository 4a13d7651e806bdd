"""Pickle, copy and fingerprint anything made by torch.compile. The import is all it takes."""

from . import _integrations, _torch
from ._compiled import compile_args, is_compiled, unwrap
from ._configure import configure
from ._fingerprint.digests import fingerprint
from ._fingerprint.explain import explain
from ._fingerprint.plans import register
from ._stable_pickler import dumps

__all__ = [
    "compile_args",
    "configure",
    "dumps",
    "explain",
    "fingerprint",
    "is_compiled",
    "register",
    "unwrap",
]

_torch.install()
_integrations.install()
