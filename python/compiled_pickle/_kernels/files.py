"""save_kernels() and load_kernels(): kernels in a file of their own, beside the weights."""

import os
import pickle
import warnings
from pathlib import Path
from typing import Any, TypeVar

from .. import _core, _settings
from .._core import Record
from .._torch import inductor
from . import archive, builds, bundle, keeping, places
from .archive import Part
from .places import Place
from .serving import say_once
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
    found = places.compiled_places(model)
    if not any(each.record.kind == "compile" for each in found):
        raise ValueError(
            f"this {type(model).__name__} is not compiled, so it has no kernels to save"
        )
    build = builds.of(found, skip_tracing=skip_tracing)
    try:
        builds.add_to_file(path, build, skip_tracing=skip_tracing)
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


def _record_of(part: Part) -> Record:
    """With `load_kernels` off, the file is not trusted to run code."""
    if not _settings.current.load_kernels:
        return _core._safe_record(1, part.kind, part.arguments)
    if part.pickled is None:
        return _core._record(1, part.kind, part.arguments)
    if part.pickled == archive.DAMAGED:
        raise bundle.DamagedError
    return pickle.loads(part.pickled)


def _serve(payloads: dict[Record, dict[bytes, None]]) -> None:
    reasons, is_served = [], False
    for record, own in payloads.items():
        if record.kind == "compile" and own:
            kernels_of(record).is_kept = True
            reasons += keeping.add_payloads(record, own)
            is_served = is_served or bool(kernels_of(record).loaded)
    if str(bundle.DamagedError()) in reasons:
        say_once(str(bundle.DamagedError()))
    elif reasons and not is_served:
        say_once(reasons[0])


def _load(model: Any, path: Path, saved: list[archive.Build]) -> Any:
    existing = {each.place: each.record for each in places.compiled_places(model)}
    parts = builds.best_for(model, saved).parts
    new: dict[Place, Record] = {}
    made: dict[Any, Record] = {}  # blocks that were compiled alike share one, as deep copies do
    payloads: dict[Record, dict[bytes, None]] = {}
    faults = []
    for part in parts:
        place = Place(part.path, part.shape, part.name)
        faults.append(places.mismatch(model, place, part.owner))
        record = places.standing_for(place, existing)
        if record is None and places.can_compile(model, place):
            key = (part.kind, repr(part.arguments), part.pickled, part.payloads)
            record = new[place] = (
                made[key] if key in made else made.setdefault(key, _record_of(part))
            )
        if record is not None:
            payloads.setdefault(record, {}).update(dict.fromkeys(builds.payloads_at(place, saved)))
        else:
            faults.append(f"it has nothing to compile at {'.'.join(filter(None, place[::2]))}")
    fault = next(filter(None, faults), None)
    if not payloads:
        raise ValueError(f"{path} was saved for another model than this one: {fault}")
    if fault:
        warnings.warn(f"{path} was saved for another model than this one: {fault}", stacklevel=3)
    if _settings.current.load_kernels:
        _serve(payloads)
    for place, record in reversed(new.items()):
        if record.kind != "eager":
            model = places.compile_at(model, place, record)
    return model


def load_kernels(model: T, path: str | os.PathLike[str]) -> T:
    """Return `model`, compiled as the one that was saved to `path` was, and served by its kernels.

    What is compiled in `model` already stays as it is. Nothing is compiled or run, and no device
    is touched, until the first call. Kernels that are damaged or do not fit this host are left
    aside with a warning. The file holds native code, so load it only if you trust its source.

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
