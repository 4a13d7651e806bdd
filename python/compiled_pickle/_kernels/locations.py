"""Says where in a model each compiled part is, and compiles the same places of another model."""

from collections.abc import Iterator
from types import MethodType
from typing import Any, NamedTuple

from .. import _core
from .._core import Record
from .._pickling import lazy
from .._pickling.inspection import compiled_parts
from .._torch import parts
from .._torch.names import CHILDREN, IN_PLACE
from .._torch.state_dicts import children_of

WRAPPER, IN_PLACE_SHAPE, ATTRIBUTE = "wrapper", "in place", "attribute"
#: Compiled by its definition, such as a decorated method, so another model has it compiled too.
DEFINED = "defined"


class Location(NamedTuple):
    path: str
    shape: str
    name: str


class Found(NamedTuple):
    """A part of a model that is compiled."""

    place: Location
    owner: str
    record: Record
    original: Any


def _walk(value: Any, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield the root and every module under it, with its path as in plain keys."""
    if id(module := parts.innermost(value)) in above:  # a child that refers back to its owner
        return
    yield path, value
    if parts.is_module(module):
        for name, child in children_of(module).items():
            yield from _walk(child, f"{path}.{name}" if path else name, (*above, id(module)))


def _owner_name(value: Any) -> str:
    value = parts.innermost(value)
    return type(value).__name__ if parts.is_module(value) else ""


def _found_at(path: str, value: Any) -> Iterator[Found]:
    owner = _owner_name(value)
    if found := _core.recognise(value):
        yield Found(Location(path, WRAPPER, ""), owner, *found)
    if owner:
        for name, member in vars(parts.innermost(value)).items():
            if found := _core.recognise(member):
                place = (IN_PLACE_SHAPE, "") if name == IN_PLACE else (ATTRIBUTE, name)
                yield Found(Location(path, *place), owner, *found)


def compiled_places(model: Any) -> list[Found]:
    """Return all that is compiled or disabled in `model`, outer first."""
    found = [each for path, value in _walk(model) for each in _found_at(path, value)]
    placed = {id(each.record) for each in found}
    for part in compiled_parts(model):
        if id(part.record) not in placed:
            source = part.original
            source = source.__func__ if isinstance(source, MethodType) else source
            name = str(getattr(source, "__qualname__", type(source).__qualname__))
            found.append(Found(Location("", DEFINED, name), "", part.record, part.original))
    return [each for each in found if each.record.kind != "eager"]


def _at(model: Any, path: str) -> Any:
    value = model
    for name in filter(None, path.split(".")):
        module = parts.innermost(value)
        value = children_of(module).get(name) if parts.is_module(module) else None
    return value


def mismatch(model: Any, place: Location, owner: str) -> str | None:
    """Return how `model` differs, at that place, from the one that was saved, or None."""
    value, where = parts.innermost(_at(model, place.path)), place.path or "the top level"
    if place.shape == DEFINED:
        return None
    if value is None:
        return f"it has no {place.path}"
    if owner and owner not in (base.__name__ for base in type(value).__mro__):
        return f"it has a {type(value).__name__} at {where}, and not a {owner}"
    return None


def can_compile(model: Any, place: Location) -> bool:
    value = parts.innermost(_at(model, place.path))
    if place.shape == WRAPPER:
        return callable(value)
    if place.shape == ATTRIBUTE:
        member = getattr(value, place.name, None) if parts.is_module(value) else None
        return callable(member) and not parts.is_module(member)
    return place.shape == IN_PLACE_SHAPE and parts.is_module(value)


def standing_for(place: Location, found: dict[Location, Found]) -> Found | None:
    """Return what is compiled already at that place, in whichever way."""
    shapes = [(WRAPPER, ""), (IN_PLACE_SHAPE, ""), (ATTRIBUTE, "forward")]
    others = [Location(place.path, *each) for each in shapes] if place[1:] in shapes else []
    return next((found[each] for each in (place, *others) if each in found), None)


def _is_torchs(function: Any) -> bool:
    return bool(_core.recognise(function)) and function.__code__ is not lazy.CODE


def _slot(place: Location) -> str:
    return {WRAPPER: "forward", IN_PLACE_SHAPE: IN_PLACE}.get(place.shape, place.name)


def made_lazy(model: Any, found: Found) -> Any:
    """Put a lazy function, which alone can skip tracing, where torch's own wrapper is called.
    Return the model, which is a new object if it was a function."""
    value = _at(model, found.place.path)
    if found.place.shape == WRAPPER and not parts.is_module(value):
        return lazy.lazy_function(found.record, found.original) if _is_torchs(value) else model
    if found.place.shape != DEFINED:
        holder = value if found.place.shape == WRAPPER else parts.innermost(value)
        if _is_torchs(vars(holder).get(name := _slot(found.place))):
            vars(holder)[name] = lazy.lazy_function(found.record, found.original)
    return model


def _wrapped(value: Any, record: Record) -> Any:
    """Return a lazy wrapper around the value. It replaces any other, and takes over its hooks."""
    found = _core.recognise(value)
    original = found[1] if found else value
    if not parts.is_module(value):
        return lazy.lazy_function(record, original)
    wrapper = lazy.lazy_module(record)
    wrapper.__setstate__((original, _core.wrapper_state(value) if found else {}))
    return wrapper


def compile_at(model: Any, place: Location, record: Record) -> Any:
    """Compile that place lazily, instead of however it was compiled. Return the model, which is a
    new object if the place is a wrapper around all of it."""
    value = _at(model, place.path)
    module = parts.innermost(value)
    if place.shape == ATTRIBUTE:
        member = getattr(module, place.name)
        vars(module)[place.name] = _wrapped(member, record)
    elif place.shape == IN_PLACE_SHAPE:
        lazy.compile_in_place(record, module)
    elif place.path:
        parent, _, name = place.path.rpartition(".")
        vars(parts.innermost(_at(model, parent)))[CHILDREN][name] = _wrapped(value, record)
    else:
        return _wrapped(value, record)
    return model
