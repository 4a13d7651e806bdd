"""One call of a cached transform: its key, and what happens if it has to run."""

import contextlib
import contextvars
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from .. import _patches, _settings
from .._fingerprint.paths import root_name
from .._fingerprint.unreadable import is_refusal
from .._fingerprint.walks import Scope, reached_by
from .._torch.names import is_global_mark
from .._torch.parts import innermost
from . import live_results, misses
from .keys import KeyWalk, TensorDetails, may_use_torch, random_key
from .lazy_state import Fill, Watch
from .outside import declarations
from .skipping import Skipping, Stock

if TYPE_CHECKING:
    from .outside.observation import Observation


@contextlib.contextmanager
def _harmlessly() -> Iterator[None]:
    """For work that only saves misses, and so must not fail a call that would succeed."""
    try:
        yield
    except Exception as error:
        is_refusal(error, False)  # raises it again if it came from a signal handler


class Call:
    """The cache's own call, such as `Dataset.map`. An integration describes it once its arguments
    are known, and says when the transform begins to run."""

    def __init__(self, verb: str, owner: Any) -> None:
        self.verb, self.owner = verb, owner
        self.function: Any = None
        self.key: str | None = None
        self.is_ours = False  # whether a fingerprint is part of the key
        self.passed: list[Fill] = []  # the fills that the key passed over
        self.ignore = _settings.current.ignore
        self.details: TensorDetails | None = None
        self.has_begun = False
        #: Finds and records the outside inputs, if they count.
        self.observation: Observation | None = None
        #: The integration's own account of where the result is.
        self.result: Any = None
        #: With `num_proc`, the arguments that jobs are made from, and then the pool's `Shipment`.
        self.for_workers: Any = None
        self.shipment: Any = None
        #: Whether its input has a key of ours, without which the cache might never have hit.
        self.follows_ours = False
        #: How the cache would key it without this package.
        self.stock = Stock()
        #: The names of the function's parameters that are the same for every row.
        self.steady: set[str] = set()
        #: Is closed as the run ends, and as the call ends.
        self.running, self.ending = contextlib.ExitStack(), contextlib.ExitStack()
        self._reached: list[Any] | None = []
        self._has_ended = self._has_reason = False
        self._included: list[object] = []
        self._process = os.getpid()
        self._watch: Watch | None = None
        self._skipping: Skipping | None = None
        self._report: misses.Report | None = None
        self._refused: set[tuple[Fill, Any]] = set()
        self._unobserved_key: str | None = None
        self._result_key: str | None = None
        self._reason: str | None = None
        self._warns, self._has_failed = True, False

    def decide(
        self,
        function: Any,
        parts: dict[str, Any],
        compute_key: Callable[[], str],
        place: misses.Place | None,
    ) -> str:
        """Return the key. `compute_key` hashes the `parts` through `digest`.

        Args:
            function: The user's function.
            parts: All that the key depends on, by the names that paths begin with.
            compute_key: May be called again, when other patterns are ignored.
            place: Where the cache is, unless it is only in memory.
        """
        self.function, self._parts, self._compute_key, self._place = (
            function,
            parts,
            compute_key,
            place,
        )
        self.key = compute_key()
        self._warns = False
        if self._has_failed:
            self.is_ours, self.follows_ours, self._place = False, False, None
        if self.is_ours and self.ignore and place is not None:
            self.key = place.earlier_key(self.key)
        return self.key

    def new_walk(
        self, name: str | None, scope: Scope = Scope.ANY, kind: type[KeyWalk] = KeyWalk
    ) -> KeyWalk:
        walk = kind(scope, name=name, ignore=self.ignore, warns=self._warns)
        walk.details, walk.transform = self.details, _identity(self.function)
        return walk

    def digest(self, value: object, name: str | None, scope: Scope) -> str | None:
        walk = self.new_walk(name, scope)
        walk.reached = self._reached
        digest = walk.digest(value)
        if digest is not None:
            self.is_ours = True
            self.passed += walk.passed
            self._refused |= walk.refused
        return digest

    def _declares_inputs(self) -> bool:
        """`depends_on` is heeded even where the cache's own hash is the key."""
        if not declarations.is_in_use or self._has_failed:
            return False
        try:
            self._reached = reached_by(list(self._parts.values()))
        except Exception as error:
            is_refusal(error, False)
            self._reached = [self.function]
        return any(any(declarations.declared_on(each)) for each in (self.owner, *self._reached))

    def include(self, function: object) -> None:
        """For code that runs with the transform and is in the input's key, as a formatter is."""
        with _harmlessly():
            if self._reached is not None and not self._has_failed and may_use_torch(function):
                self._included.append(function)
                walk = self.new_walk(None)
                walk.reached = self._reached
                walk.digest(function)
                self.passed += walk.passed

    @property
    def _is_ours_to_check(self) -> bool:
        return self.is_ours or self.follows_ours

    @property
    def name(self) -> str:
        is_partial = type(self.function) is functools.partial
        return f"{self.verb}({root_name(self.function.func if is_partial else self.function)})"

    def observe(self, key: str, cache: str | None) -> "Observation | None":
        """Call this after `decide`. `cache` is the folder of the results, if they are stored."""
        is_on = _settings.current.observe and _patches.is_on("outside_inputs")
        if self.follows_ours and not self.is_ours:
            with _harmlessly():
                self._reached = reached_by(list(self._parts.values()))
        is_observed = (
            is_on
            and os.name == "posix"
            and (self._is_ours_to_check or self._included or self._declares_inputs())
        )
        if cache is not None and self._is_ours_to_check:
            with _harmlessly():
                self._skipping = Skipping(
                    self,
                    _identity(self.function),
                    self._parts,
                    self._reached or [],
                    folder_in(cache),
                )
                self._skipping.claim_state(self._refused)
        if is_observed:
            self.observation = self._new_observation(key, cache)
            with _harmlessly():
                if self._skipping is not None and (due := self._skipping.follow(key)):
                    self.observation.due = self._new_observation(due, cache)
        self._reached = None
        return self.observation

    def _new_observation(self, key: str, cache: str | None) -> "Observation":
        from .outside import carried, observation

        code = _identity(self.function)
        # `depends_on` may stand above joblib's decorator.
        decorated = [self.owner] if any(declarations.declared_on(self.owner)) else []
        found = observation.Observation(
            key,
            cache,
            self.name,
            [*decorated, *(self._reached or ())],
            [fill.inputs or carried.unobserved() for fill in filter(_is_loaded, self.passed)],
            code.co_filename if isinstance(code, CodeType) else None,
        )
        if self._skipping is not None:
            found.objection, found.would_hit = self._skipping.objection, self._skipping.would_hit
        return found

    def unobserved_key(self, key: str, is_stored: Callable[[str], bool]) -> str:
        """Return the key to use if `observe` gave nothing. It is random if the run must be made."""
        self._unobserved_key = key
        self._reason = self._skipping.objection(key) if self._skipping else None
        return random_key()[: len(key)] if self._reason and is_stored(key) else key

    def give_up(self) -> None:
        """A part has no fingerprint, so the key is random."""
        self._has_failed = True

    def _key_ignoring(self, patterns: list[str]) -> str:
        ignored, self.ignore = self.ignore, (*self.ignore, *patterns)
        try:
            return self._compute_key()
        finally:
            self.ignore = ignored

    def say_outside_reason(self) -> None:
        """Call this once a miss is certain."""
        reason = self.observation.reason if self.observation else self._reason
        if reason and not self._has_reason and _settings.current.explain_misses is not False:
            self._has_reason = True
            print(f"compiled_pickle: {reason}", file=sys.stderr)

    def _explain(self, is_miss: bool) -> None:
        wanted = _settings.current.explain_misses
        if self.key is None or self._place is None or wanted is False:
            return
        if wanted or (is_miss and self.is_ours):
            try:
                self._report = report = misses.Report(
                    self.verb, self.function, self._place, self.key
                )
                report.compare(self._parts, self.new_walk)
                if is_miss and not self._has_reason:
                    report.say_all() if wanted else report.say_one_line(self._key_ignoring)
            except Exception as error:
                is_refusal(error, False)
                if wanted:
                    warnings.warn(f"cannot explain cache misses here: {error}", stacklevel=2)

    def begin(self) -> None:
        """The cache has missed. A forked worker inherits the call, and has nothing to do here."""
        if self.has_begun or self._process != os.getpid():
            return
        self.has_begun = True
        self.say_outside_reason()
        self._explain(is_miss=True)
        if self.key is not None and (self._is_ours_to_check or self._included):
            with _harmlessly():
                self._watch = Watch(
                    [*self._parts.values(), *self._included], _identity(self.function)
                )
        if self._skipping is not None:
            with _harmlessly():
                self._skipping.begin(self._watch.reached if self._watch else [])
        if self.observation is not None:
            self.running.enter_context(self.observation.watching())

    def end(self) -> bool:
        """The run is over. Return whether it was observed, and so needs its final key."""
        if not self.has_begun or self._has_ended:
            return False
        self._has_ended = True
        self.running.close()
        filled = []
        if self._watch is not None:
            with _harmlessly():
                filled = self._watch.finish()
        # Each fill is unobserved until this is done, in case it is interrupted.
        earlier = [(fill, fill.inputs) for fill in filled if fill.inputs or fill not in self.passed]
        for fill in filled:
            fill.inputs = None
        if self.observation is not None:
            read = self.observation.settle(has_loaded=any(map(_is_loaded, filled)))
            for fill, inputs in earlier:
                fill.inputs = inputs.joined(read) if inputs else read
            with _harmlessly():
                self.observation.note_draws()
        key = self._result_key = (
            self.observation.final_key() if self.observation else self._unobserved_key
        )
        if self._skipping is not None and key is not None:
            with _harmlessly():
                self._skipping.ran(key, bool(filled), self._changed_paths)
        return self.observation is not None

    def _changed_paths(self) -> list[str]:
        with _harmlessly():
            if self._report is not None:
                return self._report.patterns_since(self._parts, self.new_walk)
        return []

    def fail(self) -> None:
        self.running.close()
        if self.observation is not None and not self._has_ended:
            with _harmlessly():
                self.observation.abandon()

    def finish(self) -> None:
        if not self.has_begun:
            self._explain(is_miss=False)
            key = self._result_key = (
                self.observation.found_key if self.observation else self._unobserved_key
            )
            if self._skipping is not None and key is not None:
                with _harmlessly():
                    self._skipping.skipped(key)
            if self.observation is not None:
                with _harmlessly():
                    self.observation.repeat_draws()
        self.end()

    def returned(self, result: Any) -> None:
        """Call this last, for a cache that returns the function's own result."""
        if self._skipping is not None and self._result_key is not None and "torch" in sys.modules:
            with _harmlessly():
                key, is_hit = self._result_key, not self.has_begun
                live_results.watch(result, self._skipping, key, self.name, is_hit=is_hit)


def _is_loaded(fill: Fill) -> bool:
    """Dynamo adds globals to a module as it compiles, and those hold nothing that the run read."""
    return not all(map(is_global_mark, fill.before))


def _identity(function: Any) -> object:
    """The same object for each split's transform, even if that is made anew."""
    while isinstance(function := innermost(function), functools.partial):
        function = function.func
    return function.__code__ if isinstance(function, FunctionType | MethodType) else type(function)


current: contextvars.ContextVar[Call | None] = contextvars.ContextVar("cached call", default=None)


@contextlib.contextmanager
def within(call: Call) -> Iterator[Call]:
    """Stands around the cache's own call. What a run that fails has filled simply counts."""
    token = current.set(call)
    with call.ending:
        try:
            yield call
        except BaseException:
            call.fail()
            raise
        finally:
            current.reset(token)
        call.finish()


def calling(verb: str, owner: Any) -> contextlib.AbstractContextManager[Call]:
    return within(Call(verb, owner))


def begin() -> None:
    if (call := current.get()) is not None:
        call.begin()


def has_records(cache: str | os.PathLike[str], key: str) -> bool:
    """Whether a transform of this key has results, under keys that take in its outside inputs."""
    return (folder_in(cache) / f"inputs-{key}").is_dir()


def folder_in(cache: str | os.PathLike[str]) -> Path:
    """Where this package keeps its own files in a cache."""
    return Path(cache) / "compiled_pickle"
