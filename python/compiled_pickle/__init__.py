"""Pickle, copy and fingerprint anything made by torch.compile. The import is all it takes."""

from . import _integrations, _torch
from ._checkpoint import portable as _portable
from ._checkpoint.state_dicts import load_state_dict, state_dict
from ._compiled import compile_args, is_compiled, unwrap
from ._configure import configure
from ._fingerprint.digests import fingerprint
from ._fingerprint.explain import explain
from ._fingerprint.plans import register
from ._kernels import keeping as _keeping
from ._kernels.keeping import keep_kernels
from ._stable_pickler import dumps

__all__ = [
    "compile_args",
    "configure",
    "dumps",
    "explain",
    "fingerprint",
    "is_compiled",
    "keep_kernels",
    "load_state_dict",
    "register",
    "state_dict",
    "unwrap",
]

_torch.install()
_integrations.install()
_keeping.install()
_portable.install_when_wanted()
