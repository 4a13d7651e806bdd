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
from . import misses
from .keys import KeyWalk, TensorDetails, may_use_torch
from .lazy_state import Fill, Watch
from .outside import declarations
from .trails import Step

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
        #: Returns the cache's own hash of the function, if that reads any of its state.
        self.own_hash: Callable[[], str] = str
        #: Is closed as the run ends, and as the call ends.
        self.running, self.ending = contextlib.ExitStack(), contextlib.ExitStack()
        self._reached: list[Any] | None = []
        self._has_ended = self._has_reason = False
        self._included: list[object] = []
        self._process = os.getpid()
        self._watch: Watch | None = None
        self._step: Step | None = None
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
            self.is_ours, self._place = False, None
        if self.is_ours and self.ignore and place is not None:
            self.key = place.earlier_key(self.key)
        return self.key

    def new_walk(self, name: str | None, scope: Scope = Scope.ANY) -> KeyWalk:
        walk = KeyWalk(scope, name=name, ignore=self.ignore, warns=self._warns)
        walk.details, walk.transform = self.details, _identity(self.function)
        return walk

    def digest(self, value: object, name: str | None, scope: Scope) -> str | None:
        walk = self.new_walk(name, scope)
        walk.reached = self._reached
        digest = walk.digest(value)
        if digest is not None:
            self.is_ours = True
            self.passed += walk.passed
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

    def observe(self, key: str, cache: str | None) -> "Observation | None":
        """Call this after `decide`. `cache` is the folder of the results, if they are stored."""
        is_on = _settings.current.observe and _patches.is_on("outside_inputs")
        if (
            is_on
            and os.name == "posix"
            and (self.is_ours or self._included or self._declares_inputs())
        ):
            from .outside import carried, observation

            code, is_partial = _identity(self.function), type(self.function) is functools.partial
            # `depends_on` may stand above joblib's decorator.
            decorated = [self.owner] if any(declarations.declared_on(self.owner)) else []
            details = (
                cache,
                f"{self.verb}({root_name(self.function.func if is_partial else self.function)})",
                [*decorated, *(self._reached or ())],
                [fill.inputs or carried.unobserved() for fill in filter(_is_loaded, self.passed)],
                code.co_filename if isinstance(code, CodeType) else None,
            )
            self.observation = own = observation.Observation(key, *details)
            if cache is not None and self.is_ours:
                with _harmlessly():
                    self._step = step = Step(code, folder_in(cache), self._state)
                    own.may_skip = step.may_skip
                    step.claim_state(self._reached or [])
                    if due := step.follow(key, self._rest, self.own_hash):
                        own.due = observation.Observation(due, *details)
                        own.due.may_skip = step.may_skip
        self._reached = None
        return self.observation

    def _state(self) -> str:
        return str(self.new_walk(None).digest(self.function))

    def _rest(self) -> str:
        """Return a digest of all that the key depends on but the function."""
        given = self._parts["arguments"].items()
        arguments = {name: value for name, value in given if value is not self.function}
        rest = self.verb, self._parts.get(misses.INPUT), arguments
        return str(self.new_walk(None).digest(rest))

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
        reason = self.observation.reason if self.observation else None
        if reason and not self._has_reason and _settings.current.explain_misses is not False:
            self._has_reason = True
            print(f"compiled_pickle: {reason}", file=sys.stderr)

    def _explain(self, is_miss: bool) -> None:
        wanted = _settings.current.explain_misses
        if self.key is None or self._place is None or wanted is False:
            return
        if wanted or (is_miss and self.is_ours):
            try:
                report = misses.Report(self.verb, self.function, self._place, self.key)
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
        if self.observation is not None and self._step is not None and self._step.is_behind:
            _say_behind(self.observation.name)
        if self.key is not None and (self.is_ours or self._included):
            with _harmlessly():
                self._watch = Watch(
                    [*self._parts.values(), *self._included], _identity(self.function)
                )
                if self._step is not None:
                    self._step.begin(self._watch.reached)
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
            read = self.observation.settle()
            for fill, inputs in earlier:
                fill.inputs = inputs.joined(read) if inputs else read
            if self._step is not None:
                with _harmlessly():
                    self._step.ran(self.observation.final_key())
        return self.observation is not None

    def fail(self) -> None:
        self.running.close()
        if self.observation is not None and not self._has_ended:
            with _harmlessly():
                self.observation.abandon()

    def finish(self) -> None:
        if not self.has_begun:
            self._explain(is_miss=False)
            if self._step and self.observation and (key := self.observation.found_key):
                with _harmlessly():
                    self._step.skipped(key)
        self.end()


@functools.cache
def _say_behind(name: str) -> None:
    if _settings.current.explain_misses is not False:
        print(
            f"compiled_pickle: {name} changes its own state as it runs, and now runs without the "
            "changes of an earlier call that hit the cache; build that state beforehand, or "
            "compute that call again",
            file=sys.stderr,
        )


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
