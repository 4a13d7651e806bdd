"""Says where in a model each compiled part is, and compiles the same places of another model."""

from collections.abc import Iterator
from types import MethodType
from typing import Any, NamedTuple

from .. import _core
from .._compiled import compiled_parts
from .._core import Record
from .._pickling import lazy
from .._torch import parts
from .._torch.names import CHILDREN, IN_PLACE
from .._torch.state_dicts import children_of

WRAPPER, IN_PLACE_SHAPE, ATTRIBUTE = "wrapper", "in place", "attribute"
#: Compiled by its definition, such as a decorated method, so another model has it compiled too.
DEFINED = "defined"


class Place(NamedTuple):
    path: str
    shape: str
    name: str


class Found(NamedTuple):
    place: Place
    owner: str
    record: Record
    original: Any


def _walk(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the root and every module under it, with its path as in plain keys."""
    yield path, value
    if parts.is_module(module := parts.innermost(value)):
        for name, child in children_of(module).items():
            yield from _walk(child, f"{path}.{name}" if path else name)


def _owner_name(value: Any) -> str:
    value = parts.innermost(value)
    return type(value).__name__ if parts.is_module(value) else ""


def _found_at(path: str, value: Any) -> Iterator[Found]:
    owner = _owner_name(value)
    if found := _core.recognise(value):
        yield Found(Place(path, WRAPPER, ""), owner, *found)
    if owner:
        for name, member in vars(parts.innermost(value)).items():
            if found := _core.recognise(member):
                place = (IN_PLACE_SHAPE, "") if name == IN_PLACE else (ATTRIBUTE, name)
                yield Found(Place(path, *place), owner, *found)


def compiled_places(model: Any) -> list[Found]:
    """Return all that is compiled or disabled in `model`, outer first."""
    found = [each for path, value in _walk(model) for each in _found_at(path, value)]
    placed = {id(each.record) for each in found}
    for part in compiled_parts(model):
        if id(part.record) not in placed:
            source = part.original
            source = source.__func__ if isinstance(source, MethodType) else source
            name = str(getattr(source, "__qualname__", type(source).__qualname__))
            found.append(Found(Place("", DEFINED, name), "", part.record, part.original))
    return [each for each in found if each.record.kind != "eager"]


def _at(model: Any, path: str) -> Any:
    value = model
    for name in filter(None, path.split(".")):
        module = parts.innermost(value)
        value = children_of(module).get(name) if parts.is_module(module) else None
    return value


def mismatch(model: Any, place: Place, owner: str) -> str | None:
    """Return how `model` differs, at that place, from the one that was saved, or None."""
    value, where = parts.innermost(_at(model, place.path)), place.path or "the top level"
    if place.shape == DEFINED:
        return None
    if value is None:
        return f"it has no {place.path}"
    if owner and owner not in (base.__name__ for base in type(value).__mro__):
        return f"it has a {type(value).__name__} at {where}, and not a {owner}"
    return None


def can_compile(model: Any, place: Place) -> bool:
    value = parts.innermost(_at(model, place.path))
    if place.shape == WRAPPER:
        return callable(value)
    if place.shape == ATTRIBUTE:
        member = getattr(value, place.name, None) if parts.is_module(value) else None
        return callable(member) and not parts.is_module(member)
    return place.shape == IN_PLACE_SHAPE and parts.is_module(value)


def standing_for(place: Place, found: dict[Place, Record]) -> Record | None:
    """Return the record of what is compiled already at that place, in whichever way."""
    ways = [(WRAPPER, ""), (IN_PLACE_SHAPE, ""), (ATTRIBUTE, "forward")]
    others = [Place(place.path, *way) for way in ways] if place[1:] in ways else []
    return next((found[each] for each in (place, *others) if each in found), None)


def compile_at(model: Any, place: Place, record: Record) -> Any:
    """Compile that place lazily. Return the model, which is a new object if it was a function."""
    value = _at(model, place.path)
    module = parts.innermost(value)
    if place.shape == ATTRIBUTE:
        vars(module)[place.name] = lazy.lazy_function(record, getattr(module, place.name))
    elif place.shape == IN_PLACE_SHAPE:
        lazy.compile_in_place(record, module)
    elif place.path:
        parent, _, name = place.path.rpartition(".")
        vars(parts.innermost(_at(model, parent)))[CHILDREN][name] = lazy.lazy_module(record, value)
    elif parts.is_module(model):
        return lazy.lazy_module(record, model)
    else:
        return lazy.lazy_function(record, model)
    return model
