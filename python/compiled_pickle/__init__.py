"""Pickle, copy and fingerprint anything made by torch.compile. The import is all it takes."""

from . import _bindings, _integrations, _patches
from ._caches.outside.declarations import depends_on
from ._caches.rows.marks import rowwise
from ._checkpoint import portable as _portable
from ._checkpoint.in_place import in_place
from ._checkpoint.state_dicts import load_state_dict, state_dict
from ._compiled import compile_args, is_compiled, unwrap
from ._configure import configure
from ._core import FingerprintError
from ._fingerprint.digests import fingerprint
from ._fingerprint.explain import explain
from ._fingerprint.plans import register
from ._kernels.files import load_kernels, save_kernels
from ._kernels.keeping import keep_kernels
from ._stable_pickler import dumps

__version__ = "0.3.0"

__all__ = [
    "FingerprintError",
    "compile_args",
    "configure",
    "depends_on",
    "dumps",
    "explain",
    "fingerprint",
    "in_place",
    "is_compiled",
    "keep_kernels",
    "load_kernels",
    "load_state_dict",
    "register",
    "rowwise",
    "save_kernels",
    "state_dict",
    "unwrap",
]

_bindings.bind()
_patches.install()
_integrations.install()
_portable.install_when_wanted()
