"""Makes PyTorch models, compiled or not, safe to cache, pickle and copy. Importing it is enough."""

import importlib
import typing

from . import _features
from ._core import FingerprintError

__version__ = "0.4.0"

#: The module of each public function, which is imported when the function is first named.
_HOMES = {
    "compile_args": "_pickling.inspection",
    "configure": "_configure",
    "depends_on": "_inputs.declarations",
    "dumps": "_fingerprint.stable_pickles",
    "explain": "_fingerprint.explain",
    "fingerprint": "_fingerprint.digests",
    "in_place": "_checkpoint.in_place",
    "is_compiled": "_pickling.inspection",
    "keep_kernels": "_kernels.keeping",
    "load_kernels": "_kernels.files",
    "load_state_dict": "_checkpoint.state_dicts",
    "register": "_fingerprint.plans",
    "rowwise": "_caches.rows.marks",
    "save_kernels": "_kernels.files",
    "state_dict": "_checkpoint.state_dicts",
    "unwrap": "_pickling.inspection",
}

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

if typing.TYPE_CHECKING:
    from ._caches.rows.marks import rowwise
    from ._checkpoint.in_place import in_place
    from ._checkpoint.state_dicts import load_state_dict, state_dict
    from ._configure import configure
    from ._fingerprint.digests import fingerprint
    from ._fingerprint.explain import explain
    from ._fingerprint.plans import register
    from ._fingerprint.stable_pickles import dumps
    from ._inputs.declarations import depends_on
    from ._kernels.files import load_kernels, save_kernels
    from ._kernels.keeping import keep_kernels
    from ._pickling.inspection import compile_args, is_compiled, unwrap
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        function = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
        function.__module__ = __name__  # pickles and fingerprints then hold its public name
        return globals().setdefault(name, function)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})


_features.install()
