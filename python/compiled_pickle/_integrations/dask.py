"""dask's tokenize, which pickles the objects that it has no rule for."""

import contextlib
from typing import Any

from .. import _core
from .._compiled import is_torch_object
from .._fingerprint.digests import fingerprint


def install(dask: Any) -> None:
    dispatch = dask.base.normalize_token
    own_normalize = dispatch.dispatch(object)

    def normalize(value: Any) -> Any:
        if is_torch_object(value) and not hasattr(value, "__dask_tokenize__"):
            # dask has a setting of its own for what to do when there is no stable token.
            with contextlib.suppress(_core.FingerprintError):
                return "compiled_pickle", fingerprint(value)
        return own_normalize(value)

    # The table also remembers the answer for each class that has been looked up so far.
    for cls, function in list(dispatch._lookup.items()):
        if function is own_normalize:
            dispatch.register(cls, normalize)
