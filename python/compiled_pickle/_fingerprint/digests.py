"""fingerprint()."""

import os

from .. import _core
from .manifest import Manifest
from .walks import Walk


def fingerprint(
    obj: object, *, compile_args: bool = True, manifest: str | os.PathLike[str] | None = None
) -> str:
    """Return 32 hex digits that change when what `obj` computes could, and otherwise do not.

    Args:
        obj: Any value: a function, a model, a tensor, or a container of them.
        compile_args: Whether the non-default arguments of `torch.compile` count.
        manifest: A file name ending in `.manifest`. The paths and digests of the parts of `obj`
            are saved there, for a later `explain`.

    Raises:
        FingerprintError: A part of `obj`, such as a socket, has no meaningful fingerprint.
    """
    if manifest is not None:
        described = Manifest.of(obj, compile_args=compile_args)
        described.save(manifest)
        return described.fingerprint
    digest = _core.fingerprint(obj, compile_args, Walk())
    assert digest is not None
    return digest
