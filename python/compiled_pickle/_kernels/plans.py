"""Decides how a file of kernels applies to a model, without changing either."""

import dataclasses
import pickle
from typing import Any

from .. import _core, _settings
from .._checkpoint.compilation import _plain
from .._core import Record
from .._torch import parts
from . import archive, bundle, host, locations
from .archive import Build, Part
from .locations import Found, Location


@dataclasses.dataclass
class Plan:
    compiled: list[Found] = dataclasses.field(default_factory=list)  # and to stay as it is
    to_compile: dict[Location, Record] = dataclasses.field(default_factory=dict)  # outer first
    payloads: dict[Record, dict[bytes, None]] = dataclasses.field(default_factory=dict)
    faults: list[str] = dataclasses.field(default_factory=list)  # where it is another model
    conflicts: list[str] = dataclasses.field(default_factory=list)  # where arguments differ


def _best_build(model: Any, saved: list[Build]) -> Build:
    """Return the latest of the builds that are most likely to serve here. Its arguments are used,
    as each host may have compiled with others."""
    here = host.this_host()
    is_on_gpu = parts.is_module(model) and any(weight.is_cuda for weight in model.parameters())

    def merit(build: Build) -> tuple[bool, ...]:
        fits = host.misfit(build.host, uses_cpu=not build.gpus) is None
        return fits, bool(build.gpus) == is_on_gpu, build.host == here

    return max(reversed(saved), key=merit)


def _record_of(part: Part) -> Record:
    """Rebuild a part's record. With `load_kernels` off, the file is not trusted to run code."""
    if not _settings.current.load_kernels:
        return _core._safe_record(1, part.kind, part.arguments)
    if part.pickled is None:
        return _core._record(1, part.kind, part.arguments)
    if part.pickled == archive.DAMAGED:
        raise bundle.DamagedError
    try:
        return pickle.loads(part.pickled)
    except (AttributeError, ImportError) as error:
        raise pickle.UnpicklingError(f"an argument of torch.compile is missing: {error}") from error


def _name(place: Location) -> str:
    return ".".join(filter(None, [place.path, place.name])) or "the model"


def _adopt(plan: Plan, found: Found, recorded: Record) -> Record:
    """Return the record that is to serve a part which is compiled already."""
    given, wanted = (_plain(record.arguments) for record in (found.record, recorded))
    if (found.record.kind, recorded.kind) == ("compile", "compile") and given != wanted:
        conflict = f"{_name(found.place)} was compiled with {given}"
        if found.place.shape != locations.DEFINED:
            plan.conflicts.append(f"{conflict}, and is now compiled as saved, with {wanted}")
            plan.to_compile[found.place] = recorded
            return recorded
        plan.conflicts.append(f"{conflict}, which kernels for {wanted} may not serve")
    plan.compiled.append(found)
    return found.record


def for_model(model: Any, saved: list[Build]) -> Plan:
    """Plan a load. Each part gets every host's payloads, so that a later save loses none."""
    plan = Plan()
    existing = {each.place: each for each in locations.compiled_places(model)}
    payloads: dict[Location, list[bytes]] = {}
    for part in (part for build in saved for part in build.parts):
        payloads.setdefault(Location(*part[:3]), []).extend(part.payloads)
    records: dict[Any, Record] = {}  # blocks that were compiled alike share one, as deep copies do
    for part in _best_build(model, saved).parts:
        place = Location(*part[:3])
        key = (part.kind, repr(part.arguments), part.pickled, part.payloads)
        record = records[key] = records.get(key) or _record_of(part)
        if fault := locations.mismatch(model, place, part.owner):
            plan.faults.append(fault)
        if found := locations.standing_for(place, existing):
            record = _adopt(plan, found, record)
        elif locations.can_compile(model, place):
            plan.to_compile[place] = record
        else:
            plan.faults.append(f"it has nothing to compile as {_name(place)}")
            continue
        plan.payloads.setdefault(record, {}).update(dict.fromkeys(payloads[place]))
    return plan
