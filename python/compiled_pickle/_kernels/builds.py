"""Makes this host's build of a model, and joins it to those in a file."""

import json
import pickle
import stat
import warnings
from pathlib import Path

from .._checkpoint.compilation import _plain
from .._core import Record
from .._files import replacing
from . import archive, bundle, host, keeping
from .archive import Build, Part
from .locations import Found
from .locks import exclusively
from .signatures import signature
from .store import kernels_of


def _part(found: Found, name: str, payloads: tuple[bytes, ...]) -> Part:
    kind, arguments = found.record.kind, found.record.arguments
    described = _plain(arguments)
    pickled = None if described == arguments else pickle.dumps(Record(kind, arguments))
    return Part(*found.place, found.owner, name, kind, described, pickled, payloads)


def of(found: list[Found], *, skip_tracing: bool) -> Build:
    names = [signature(each.record, each.original) for each in found]
    for each, name in zip(found, names, strict=True):
        kernels_of(each.record).signatures[name] = None
    records = {each.record: None for each in found if each.record.kind == "compile"}
    payloads = {r: tuple(keeping.payloads_of(r, skip_tracing=skip_tracing)) for r in records}
    listed = [_part(f, n, payloads.get(f.record, ())) for f, n in zip(found, names, strict=True)]
    gpus = {g.gpu_name for record in records for g in kernels_of(record).own if g.gpu}
    return Build(host.this_host(), sorted(gpus), listed)


def _layout(build: Build) -> str:
    return json.dumps([part._replace(pickled=None, payloads=()) for part in build.parts])


def _joined(saved: list[Build], new: Build, skip_tracing: bool) -> list[Build]:
    """Return a file's builds with the new one. An earlier build from this kind of host is merged
    into it if it is of the same model, and is dropped otherwise."""
    others = [build for build in saved if (build.host, build.gpus) != (new.host, new.gpus)]
    earlier = [build for build in saved if build not in others and _layout(build) == _layout(new)]
    held = {payload for build in others for part in build.parts for payload in part.payloads}
    merged: dict[tuple[bytes, ...], tuple[bytes, ...]] = {}
    listed = []
    for at, part in enumerate(new.parts):
        old = [p for build in earlier for p in build.parts[at].payloads if p not in part.payloads]
        both = (*old, *part.payloads)
        if old and both not in merged:
            scratch = Record("compile", {})  # nothing runs it
            keeping.add_payloads(scratch, both)
            merged[both] = tuple(keeping.payloads_of(scratch, skip_tracing=skip_tracing))
        own = (payload for payload in merged.get(both, both) if payload not in held)
        listed.append(part._replace(payloads=tuple(own)))
    return [*others, new._replace(parts=listed)]


def _read_earlier(path: Path) -> list[Build]:
    """Return a file's builds. Raises ForeignFileError if it must not be overwritten."""
    if not path.exists():
        return []
    if not path.is_file():
        raise archive.ForeignFileError("it is not a regular file")
    with path.open("rb") as file:
        try:
            return archive.read(file) if file.peek(1) else []
        except bundle.DamagedError:
            warnings.warn(f"{path} is damaged, and is written afresh", stacklevel=4)
            return []


def add_to_file(path: Path, build: Build, *, skip_tracing: bool) -> None:
    with exclusively(path):
        joined = _joined(_read_earlier(path), build, skip_tracing)
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o666
        with replacing(path, mode) as file:
            archive.write(file, joined)
