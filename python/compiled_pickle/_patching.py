"""The one way in which this package changes another library.

Each feature folder has a `patches.py`, whose `TABLE` lists its patches by feature. A patch is
applied when its library is imported, and some wait for an event as well. If one cannot be applied,
the rest of its feature is undone, and one warning says that the feature is off. A table names its
functions by text, so that their modules are loaded only when the patch is applied.
"""

import dataclasses
import functools
import inspect
import os
import pkgutil
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import wrapt

from . import _core
from ._torch.versions import release

DISABLE_VARIABLE = "COMPILED_PICKLE_DISABLE"


class Patch(NamedTuple):
    """One row of the table. It gives exactly one of `wrap`, `make` and `run`, each as
    "module:function" within the table's folder.

    Attributes:
        target: What is changed, as "module:attribute" or "module:Class.attribute".
        reason: Why, for the manual and for `doctor`.
        wrap: Is called as `wrap(original, /, *args, **kwargs)` in place of the target, whether that
            is a function or any kind of method. The parameters that it names must be the target's
            first ones; one that is positional-only may have another name there.
        make: Takes the `Target`, and returns what to put there.
        run: Makes a change that is not an assignment. It may return a function that undoes it.
        parameters: For `make` and `run`, the first parameters that the target must have.
        key: The target is a dict, and the item with this key is what is changed.
        aliases: Other names of the target, which get the same replacement.
        after: The module whose import applies the patch, if it is not the target's own.
        event: What must also have happened, in words. See `announce`.
        since: The first torch that needs the patch.
        before: The first torch that no longer does.
        is_optional: Versions of the library that lack the target do not need the patch.
        fails_safe: An error of `wrap`'s own turns the feature off, and the original is used.
        outlives_failure: Stays in force after such an error, as work under way depends on it.
    """

    target: str
    reason: str
    wrap: str = ""
    make: str = ""
    run: str = ""
    parameters: str = ""
    key: object = None
    aliases: tuple[str, ...] = ()
    after: str = ""
    event: str = ""
    since: tuple[int, int] | None = None
    before: tuple[int, int] | None = None
    is_optional: bool = False
    fails_safe: bool = False
    outlives_failure: bool = False

    @property
    def module(self) -> str:
        """The module whose import applies the patch."""
        return self.after or self.target.partition(":")[0]


Table = dict[str, list[Patch]]


class ClassMethodBody:
    """The `__func__` of a patched class method. dill and cloudpickle cannot find such a function
    by its name, and would store it by value, together with this module's state."""

    __slots__ = ("__dict__", "__weakref__", "_name", "_patched")
    __wrapped__: Any

    def __init__(self, patched: Any, name: str) -> None:
        self._patched, self._name = patched, name
        functools.update_wrapper(self, patched.__wrapped__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._patched(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self._name}.__func__",)


@dataclasses.dataclass(eq=False)
class Feature:
    """The state of one feature's patches in this process."""

    name: str
    package: str = ""  # the folder of its table
    patches: Sequence[Patch] = ()
    is_disabled: bool = False  # by the user
    fault: str | None = None  # why it turned itself off
    #: The patches that are in force, each with a function that undoes it.
    applied: list[tuple[Patch, Callable[[], object]]] = dataclasses.field(default_factory=list)

    def function(self, name: str) -> Any:
        return pkgutil.resolve_name(f"{self.package}.{name}")


@dataclasses.dataclass(frozen=True)
class Target:
    """The attribute, or the item of a dict, that a patch replaces."""

    owner: Any
    name: Any

    def get(self) -> Any:
        """Return the target as it is stored, which may be in a base class, or None."""
        if isinstance(self.owner, dict):
            return self.owner.get(self.name)
        spaces = self.owner.__mro__ if isinstance(self.owner, type) else (self.owner,)
        return next((vars(s)[self.name] for s in spaces if self.name in vars(s)), None)

    def _namespace(self) -> Any:
        return self.owner if isinstance(self.owner, dict) else vars(self.owner)

    def _set(self, *value: object) -> None:
        """Set the target to the one value given, or delete it if there is none."""
        if isinstance(self.owner, type):
            _core.set_attribute(self.owner, self.name, *value)
        elif value:
            self._namespace()[self.name] = value[0]
        else:
            del self._namespace()[self.name]

    def replace(self, value: object) -> Callable[[], None]:
        """Put `value` here, and return a function that puts back what was here."""
        earlier = [self._namespace()[self.name]] if self.name in self._namespace() else []
        self._set(value)

        def undo() -> None:
            if self._namespace().get(self.name) is value:  # else someone has wrapped ours since
                self._set(*earlier)

        return undo


class Intended(Exception):
    """Raise this `from` an error, to pass that error through a `fails_safe` patch to its caller."""


_disabled = set(re.findall(r"[^\s,]+", os.environ.get(DISABLE_VARIABLE, "")))
features: dict[str, Feature] = {}
_announced: set[str] = set()
_announcing = threading.RLock()
_patched_by_original: dict[int, Any] = {}  # patched functions, by the id of their original
_patched: set[tuple[int, object]] = set()  # the id of each owner, and the name in it


def is_on(feature: str) -> bool:
    state = features[feature]
    return not state.is_disabled and state.fault is None


def turn_off(feature: str, error: Exception, *, was_in_use: bool = True) -> None:
    """Undo a feature's patches because of `error`, and warn if it was still on."""
    state = features.setdefault(feature, Feature(feature))
    if state.fault is not None:
        return
    state.fault = f"{type(error).__name__}: {error}"
    for entry in state.applied[::-1]:
        if not (was_in_use and entry[0].outlives_failure):
            state.applied.remove(entry)
            entry[1]()
    warnings.warn(
        f"compiled_pickle: the feature '{feature}' is off, because this version's internals were "
        f"not recognised ({state.fault}). Run `compiled-pickle doctor` for a report.",
        RuntimeWarning,
        stacklevel=2,
    )


def _failing_safe(feature: Feature, wrap: Callable[..., Any]) -> Callable[..., Any]:
    """Guard `wrap`: if it fails, turn the feature off and give the original's result or error."""

    def run(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        results: list[Any] = []
        errors: list[Exception] = []

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                results.append(original(*args, **kwargs))
            except Exception as error:
                errors.append(error)
                raise
            return results[-1]

        try:
            return wrap(call, *args, **kwargs)
        except Intended as intended:
            raise intended.__cause__ or intended from None
        except Exception as error:
            if not any(error is theirs for theirs in errors):
                turn_off(feature.name, error)
            if errors:
                raise errors.pop() from None
        return results[-1] if results else original(*args, **kwargs)

    return run


def _wrapper(feature: Feature, patch: Patch, wrap: Any, original: Any) -> Any:
    def patched(*args: Any, **kwargs: Any) -> Any:
        if feature.fault is None or patch.outlives_failure:
            return wrap(original, *args, **kwargs)
        return original(*args, **kwargs)

    return patched


#: The code of every function that stands in for a target of `wrap`.
WRAPPER_CODE = _wrapper(None, None, None, None).__code__  # type: ignore[arg-type]


def original_of(value: object) -> Any:
    """Return what the library had where `value` now is, or `value` if it is not a patch."""
    is_ours = type(value) is FunctionType and value.__code__ is WRAPPER_CODE
    return vars(value)["__wrapped__"] if is_ours or type(value) is ClassMethodBody else value


def as_if_unpatched(function: Any) -> Any:
    """Of a patched function and its original, return the one that pickles as the original did:
    the patched one if it is now found by the original's name. Return any other function as it is.
    """
    original = original_of(function)
    patched = _patched_by_original.get(id(original))
    if patched is None or (home := _definition_site(original)) is None:
        return original
    return patched if getattr(home.owner, home.name, None) is patched else original


def _find(module: str, path: list[str]) -> Any:
    found = sys.modules.get(module) or pkgutil.resolve_name(f"{module}:")
    return functools.reduce(getattr, path, found)


def find_target(target: str, key: object = None) -> Target:
    module, _, attribute = target.partition(":")
    *path, name = attribute.split(".")
    owner = _find(module, path)
    return Target(owner, name) if key is None else Target(getattr(owner, name), key)


def _needed(patch: Patch, wrap: Any) -> Iterator[inspect.Parameter]:
    if wrap is not None:
        yield from list(inspect.signature(wrap).parameters.values())[1:]
    for name in filter(None, patch.parameters.split(", ")):
        yield inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _check_signature(patch: Patch, wrap: Any, function: Any) -> None:
    if not callable(function):
        raise LookupError(f"{patch.target} is missing")
    try:
        signature = inspect.signature(function)
    except ValueError:  # some functions of extension modules have none
        return
    own = list(signature.parameters.values())
    kinds = {parameter.kind for parameter in own}
    positional = [p.name for p in own if p.kind <= p.POSITIONAL_OR_KEYWORD]
    for index, needed in enumerate(_needed(patch, wrap)):
        if needed.kind is needed.KEYWORD_ONLY:
            fits = needed.name in signature.parameters or needed.VAR_KEYWORD in kinds
        elif needed.kind > needed.POSITIONAL_OR_KEYWORD:
            fits = True
        elif index >= len(positional):  # another package's decorator may hide the parameters
            fits = needed.VAR_POSITIONAL in kinds
        else:
            fits = needed.kind is needed.POSITIONAL_ONLY or positional[index] == needed.name
        if not fits:
            raise TypeError(f"{patch.target}{signature} has no `{needed.name}` where expected")


def _definition_site(function: Any) -> Target | None:
    """Return the place that a function's own name refers to."""
    try:
        return find_target(f"{function.__module__}:{function.__qualname__}")
    except (AttributeError, ImportError, ValueError):
        return None


def _name_after(patched: Any, original: Any, patch: Patch) -> None:
    """Give `patched` the original's name, unless pickle would not find it under that."""
    functools.update_wrapper(patched, original)
    for name in ("cache_clear", "cache_info"):
        if hasattr(original, name):
            setattr(patched, name, getattr(original, name))
    if _definition_site(original) in [find_target(name) for name in (patch.target, *patch.aliases)]:
        _patched_by_original[id(original)] = patched
    else:
        patched.__module__, _, patched.__qualname__ = patch.target.partition(":")


def _replacement(feature: Feature, patch: Patch, place: Target) -> Any:
    stored = place.get()
    original = stored.__func__ if isinstance(stored, classmethod | staticmethod) else stored
    wrap = feature.function(patch.wrap) if patch.wrap else None
    if patch.wrap or patch.parameters:
        _check_signature(patch, wrap, original)
    if wrap is None:
        return feature.function(patch.make)(place) if patch.make else None
    wrap = _failing_safe(feature, wrap) if patch.fails_safe else wrap
    patched = _wrapper(feature, patch, wrap, original)
    _name_after(patched, original, patch)
    if isinstance(stored, classmethod):
        return classmethod(ClassMethodBody(patched, patch.target))
    # What does not bind to an instance, such as a function of an extension module, must stay so.
    is_static = isinstance(stored, staticmethod) or not hasattr(stored, "__get__")
    return staticmethod(patched) if is_static and isinstance(place.owner, type) else patched


def _target_to_patch(patch: Patch) -> Target | None:
    """Return the target, or None if this version needs no patch or an alias was patched already."""
    if (patch.since and release() < patch.since) or (patch.before and release() >= patch.before):
        return None
    try:
        place = find_target(patch.target, patch.key)
    except AttributeError:
        if not patch.is_optional:
            raise
        return None
    is_done = not patch.run and (id(place.owner), place.name) in _patched
    return None if is_done or (patch.is_optional and place.get() is None) else place


def _apply(feature: Feature, patches: list[Patch], _: ModuleType) -> None:
    if not is_on(feature.name):
        return
    try:
        places = [(patch, place) for patch in patches if (place := _target_to_patch(patch))]
        planned = [(patch, place, _replacement(feature, patch, place)) for patch, place in places]
        for patch, place, replacement in planned:
            if patch.run:
                feature.applied.append((patch, feature.function(patch.run)() or (lambda: None)))
                continue
            aliases = [
                alias for alias in map(find_target, patch.aliases) if alias.get() is place.get()
            ]
            for each in (place, *aliases):
                feature.applied.append((patch, each.replace(replacement)))
                _patched.add((id(each.owner), each.name))
    except Exception as error:
        turn_off(feature.name, error, was_in_use=False)


def _apply_on_import(event: str) -> None:
    for feature in list(features.values()):
        groups: dict[str, list[Patch]] = {}
        for patch in feature.patches:
            if patch.event == event:
                groups.setdefault(patch.module, []).append(patch)
        for module, group in groups.items():
            wrapt.register_post_import_hook(functools.partial(_apply, feature, group), module)


def announce(event: str) -> None:
    """Apply the patches that wait for `event`, each as soon as its library is imported."""
    if event not in _announced:
        with _announcing:
            if event not in _announced:
                try:
                    _apply_on_import(event)
                finally:
                    _announced.add(event)


def when_imported(module: str, name: str, prepare: Callable[[ModuleType], object]) -> None:
    """Call `prepare` with a module once it is imported. This is for work that changes nothing in
    the library. A failure is reported under `name`, as a feature's is."""

    def attempt(found: ModuleType) -> None:
        try:
            prepare(found)
        except Exception as error:
            turn_off(name, error)

    wrapt.register_post_import_hook(attempt, module)


def add_table(module: ModuleType) -> None:
    """Add the features of a folder's `patches.py`. Call this for each before `install`."""
    for name, patches in module.TABLE.items():
        features.setdefault(
            name, Feature(name, str(module.__package__), patches, name in _disabled)
        )


def install() -> None:
    """Apply every patch that waits for no event, each as soon as its library is imported."""
    if unknown := sorted(_disabled - features.keys()):
        warnings.warn(
            f"compiled_pickle: {DISABLE_VARIABLE} names {', '.join(unknown)}, but the features "
            f"are {', '.join(features)}",
            RuntimeWarning,
            stacklevel=2,
        )
    _apply_on_import("")
