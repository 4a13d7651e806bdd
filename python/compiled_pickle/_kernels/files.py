"""save_kernels() and load_kernels(): kernels in a file of their own, beside the weights."""

import errno
import os
import pickle
import warnings
from pathlib import Path
from typing import Any, TypeVar

from .. import _settings
from . import archive, builds, bundle, inductor, keeping, locations, plans
from .store import kernels_of

T = TypeVar("T")


def save_kernels(
    model: object, path: str | os.PathLike[str], *, skip_tracing: bool = False
) -> None:
    """Write the kernels compiled for `model` so far, and how it is compiled. No weight is written.

    What the file holds for other kinds of host stays in it, and so does what this kind saved for
    the same model. The write is atomic, and several processes may save at once.

    Args:
        skip_tracing: Also store what Dynamo traced, with its guards, so that a process in which
            they all hold does not trace again.

    Raises:
        ValueError: Nothing in `model` is compiled, or `path` is a file of another kind.
    """
    path = Path(path)
    found = locations.compiled_places(model)
    if not any(each.record.kind == "compile" for each in found):
        raise ValueError(
            f"this {type(model).__name__} is not compiled, so it has no kernels to save"
        )
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "no such folder to save kernels in", str(path.parent))
    build = builds.of(found, skip_tracing=skip_tracing)
    try:
        builds.add_to_file(path.resolve(), build, skip_tracing=skip_tracing)
    except archive.ForeignFileError as error:
        raise ValueError(f"not overwriting {path} with kernels: {error}") from None
    if not any(part.payloads for part in build.parts):
        version = ".".join(map(str, inductor.FIRST_VERSION))
        cause = (
            "Inductor has compiled nothing for this model. Run it first"
            if inductor.is_supported()
            else f"that needs torch {version} or later"
        )
        warnings.warn(f"no kernels are saved to {path}: {cause}", stacklevel=2)


def _load(model: Any, path: Path, saved: list[archive.Build]) -> Any:
    """Apply the builds to the model, which is not changed until they are known to be usable."""
    plan = plans.for_model(model, saved)
    if plan.faults:
        message = f"{path} was saved for another model than this one: {plan.faults[0]}"
        if not plan.payloads:
            raise ValueError(message)
        warnings.warn(message, stacklevel=3)
    if plan.conflicts:
        warnings.warn(f"{path} was saved with other arguments: {plan.conflicts[0]}", stacklevel=3)
    if _settings.current.load_kernels:
        keeping.serve({r: p for r, p in plan.payloads.items() if r.kind == "compile" and p})
    for each in plan.compiled:
        if kernels_of(each.record).replay is not None:
            model = locations.made_lazy(model, each)
    for place, record in reversed(plan.to_compile.items()):
        if record.kind != "eager":
            model = locations.compile_at(model, place, record)
    return model


def load_kernels(model: T, path: str | os.PathLike[str]) -> T:
    """Return `model`, compiled as the one that was saved to `path` was, and served by its kernels.

    `model` may be plain or compiled. Use the result, which is a new wrapper if the saved model was
    one. Nothing is compiled or run, and no device is touched, until the first call. Kernels that
    are damaged or do not fit this host are left aside with a warning. The file holds native code,
    so load it only if you trust its source.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: `save_kernels` did not write it, or wrote it for a model with other parts.
    """
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"expected a module or a function, not a {type(model).__name__}")
    path = Path(path)
    try:
        with path.open("rb") as file:
            saved = archive.read(file)
        return _load(model, path, saved)
    except (archive.ForeignFileError, pickle.UnpicklingError) as error:
        raise ValueError(f"cannot load kernels from {path}: {error}") from error
    except bundle.DamagedError:
        warnings.warn(
            f"compiled_pickle: {path} is damaged, and no longer says how to compile the model, "
            "which is left as it is",
            stacklevel=2,
        )
        return model
