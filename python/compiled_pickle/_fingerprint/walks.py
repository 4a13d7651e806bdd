"""A Walk tells the C core what its caller wants, and answers what the core asks on the way."""

import enum
import re
import warnings
from typing import Any

from .. import _core, _settings
from . import bindings, ignoring, lazy_imports, paths, plans, surroundings, unreadable

bindings.bind()  # no function of the core that needs them can be called without a Walk

#: Other keys could be the user's text, and are shown as digests.
_NAME_LIKE = re.compile(r"[A-Za-z_][\w.]{0,99}", re.ASCII)

_warned: set[tuple[int, str]] = set()


class Scope(enum.IntEnum):
    """Which values the caller wants a digest of."""

    ANY = _core.SCOPE_ANY
    TORCH = _core.SCOPE_TORCH  # those that reach PyTorch
    CODE = _core.SCOPE_CODE  # those, and any that reach code
    UNSEEN = _core.SCOPE_UNSEEN  # those, and any that reach code which Datasets stores by name
    NONE = _core.SCOPE_NONE  # the caller wants only `reached`


class Walk:
    """The options and state of one walk. Make a new one for each call of the core."""

    #: By the index of a node, the labels that it is to leave out.
    omitted: dict[int, set[tuple[int, Any]]] | None = None
    #: If it is a list, the core appends every object that it reads.
    reached: list[Any] | None = None
    #: Like `reached`, but filled after the digest, in an order that depends on the value alone.
    ordered: list[Any] | None = None
    #: If it is a set, it gets the holder's address and the name of each attribute and variable.
    counted: set[tuple[int, Any]] | None = None
    #: If it is a dict, the core keeps there the digest of each tensor and array, with that object
    #: and by its address, and does not read those that it finds there.
    digests: dict[int, tuple[Any, bytes]] | None = None
    #: Rules set these, for a cache to see whether it has read all the weights.
    met_meta = met_offloaded = False
    absent_weights = ""
    #: The attributes of configs that a rule has overridden, with their own values.
    replaced: tuple[tuple[str, Any], ...] = ()
    unpatched_tensor = surroundings.unpatched_tensor
    import_for = lazy_imports.import_for
    #: The lazily imported modules whose state is being compared further up the stack.
    comparing: frozenset[str] = frozenset()

    def __init__(
        self,
        scope: Scope = Scope.ANY,
        *,
        name: str | None = None,
        ignore: tuple[str, ...] | None = None,
        warns: bool = True,
    ) -> None:
        """`name` is another name for the root in paths. `ignore` replaces the setting."""
        self.scope, self.name, self.warns = scope, name, warns
        #: By address, attributes to count in place of an object's own. The core calls `entries_of`
        #: for each object that is here.
        self.overrides: dict[int, dict[str, Any]] = {}
        #: The user's modules that count by their source, as `lazy_imports.py` describes.
        self.by_source: set[str] = set()
        patterns = _settings.current.ignore if ignore is None else ignore
        if patterns and (for_paths := ignoring.for_paths(patterns)):
            self.omitted, self._matcher = {}, ignoring.Matcher(for_paths, key_text)

    def plan_for(self, cls: type) -> plans.Plan:
        return plans.plan_for(cls)

    def surroundings(self, named: list[Any]) -> dict[str, Any]:
        try:
            return surroundings.of(named, [*self.replaced])
        except Exception as error:
            unreadable.is_refusal(error, False)
            message = f"cannot fingerprint what is patched onto libraries: {error!r}"
            raise _core.FingerprintError(message) from error

    def reads_whole(self, state: object) -> bool:
        """Whether all of the environment or a global generator counts. See `process_state.py`."""
        return True

    def override(self, holder: object, **attributes: Any) -> None:
        """Count these attributes in place of the holder's own. The first to name one wins."""
        self.overrides[id(holder)] = attributes | self.overrides.get(id(holder), {})

    def entries_of(self, holder: object, entries: Any) -> Any:
        """Apply overrides to the holder's `entries`: a dict of attributes or items, or a list."""
        overrides = self.overrides.get(id(holder))
        if not overrides or isinstance(entries, list):
            return entries
        return {name: overrides.get(name, value) for name, value in entries.items()}

    def namespace_of(self, namespace: dict[str, Any]) -> tuple[bool, dict[str, Any]]:
        return lazy_imports.namespace_of(self, namespace, self.entries_of(namespace, namespace))

    def omit(self, value: object, root: int, labels: list[Any]) -> list[int]:
        assert self.omitted is not None
        names = [paths.root_name(value), *([self.name] if self.name else [])]
        roots = [(root, names)]
        if type(value) is paths.Together:
            function, arguments = (label[2] for label in labels[labels[0][-1][2]][-2:])
            roots = [(function, names), (arguments, ["arguments"]), (root, [])]
        return self._matcher.find(roots, labels, self.omitted)

    def tolerate(self, value: object, error: Exception) -> None:
        if self.warns and (id(value), str(error)) not in _warned:
            _warned.add((id(value), str(error)))
            message = f"compiled_pickle: {error}. Until then, a change in it may go unnoticed"
            warnings.warn(message, stacklevel=1)

    def walk_of_module(self) -> "Walk":
        return Walk(ignore=(), warns=False)

    def digest_of_module(self, name: str, namespace: dict[str, Any]) -> str | None:
        """Return the fingerprint of a module's globals, or None if they have none."""
        walk = self.walk_of_module()
        walk.comparing = self.comparing | {name}
        names = lazy_imports.own_names(walk.entries_of(namespace, namespace))
        try:
            return _core.fingerprint(names, True, walk)
        except _core.FingerprintError:
            return None


class _Probe(Walk):
    """Finds out whether a value uses PyTorch, and must run none of the user's code."""

    comparing = lazy_imports.PASSIVE


_PROBE = _Probe(ignore=())  # it calls no rule, so nothing changes it


def uses_torch(value: object) -> bool:
    """Whether the value may reach PyTorch. It is never False if a walk would reach it."""
    return _core.uses_torch(value, _PROBE)


def survey(value: object, classes: tuple[type, ...]) -> tuple[bool, list[Any]]:
    """Return `uses_torch(value)`, and the instances of `classes` that the value leads to. Each
    class must have an opener in `probing.py`. None of the user's code runs."""
    return _core.survey(value, classes, _PROBE)


def reached_by(value: object) -> list[Any]:
    """Return every object that a fingerprint of the value reads, without reading bulk data."""
    walk = Walk(Scope.NONE, ignore=())
    walk.reached = []
    _core.fingerprint(value, True, walk)
    return walk.reached


def key_text(key: object) -> str:
    """Return a dict's key as a path shows it: names and small numbers plainly, others as
    digests."""
    if (type(key) is str and _NAME_LIKE.fullmatch(key)) or (type(key) is int and abs(key) < 1000):
        return repr(key)
    try:
        return f"#{_core.fingerprint(key, True, Walk(ignore=(), warns=False))}"[:13]
    except _core.FingerprintError:
        return type(key).__name__
