"""Picks the stored frame whose guards hold for a call."""

import functools
import logging
import sys
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from .. import _patching
from .._core import Record
from .._kernels import folders
from .._kernels.store import kernels_of
from .._pickling import lazy
from . import FEATURE, NOT_STORED, code, compiled_frames, entry, log, runtime
from .frames import Installed, LoadedFrame
from .payload import Frame
from .runtime import get_callback, hide_from_dynamo

Match = tuple[LoadedFrame, Installed]


def _inline(fn: Any) -> Any:
    """Imitate the wrapper that torch.compile puts around what Dynamo would otherwise skip."""
    return lambda *args, **kwargs: fn(*args, **kwargs)


_INLINE = _inline(None).__code__


@hide_from_dynamo
def _call(function: Any, *args: Any) -> Any:
    return function(*args)


class _Versions:
    """The stored frames of one code object, the latest first."""

    def __init__(self, frame_code: CodeType, stored: list[Frame]) -> None:
        self.frame_code, self.stored = frame_code, stored
        self.names = (*code.parameters(frame_code), *frame_code.co_freevars)
        self.binder = code.binder(frame_code) if stored else frame_code
        self.loaded: list[LoadedFrame] = []
        self.faults: list[str] = []
        self.waiting = [frame for frame in stored if not frame.refusal]


class Replay:
    """The frames that were loaded for one record."""

    def __init__(self, record: Record) -> None:
        self.record = record
        #: Each frame, and whether this kind of host stored it. Only those are packed again.
        self.frames: dict[Frame, bool] = {}
        self._versions: dict[int, _Versions] = {}  # by the id of their code
        #: Why a call had to import Dynamo, until `serving.py` has warned of it.
        self.miss_before_import = ""
        self._said: set[str] = set()
        self._scope: dict[str, Any] = {}  # the globals of the frames that need none
        self.add((), is_own=True)

    def add(self, frames: Iterable[Frame], *, is_own: bool) -> None:
        for frame in frames:
            self.frames[frame] = self.frames.pop(frame, False) or is_own
        self._versions = {}
        arguments = compiled_frames.arguments_of(self.record)
        is_on = _patching.is_on(FEATURE) and not runtime.is_switched_off()
        self._usable = [f for f in reversed(self.frames) if is_on and f.arguments == arguments]
        self._has_inline = any(frame.code == compiled_frames.INLINE for frame in self._usable)
        self._eager = {digest for frame in self._usable for digest in frame.eager_resumes}
        resumes = {digest for frame in self._usable for digest in frame.resumes}
        # Only Dynamo can step in when a function is called in the midst of a graph break.
        self._breaks_need_dynamo = len({frame.code for frame in self._usable} - resumes) > 1

    def _log_once(self, name: str, reason: str) -> None:
        if (message := f"tracing {name}: {reason}") not in self._said and len(self._said) < 1000:
            self._said.add(message)
            log.info("%s", message)

    def versions(self, frame_code: CodeType, *, is_inline: bool = False) -> _Versions:
        if (found := self._versions.get(id(frame_code))) is None:
            digest = compiled_frames.INLINE if is_inline else compiled_frames.digest(frame_code)
            stored = [frame for frame in self._usable if frame.code == digest]
            found = self._versions[id(frame_code)] = _Versions(frame_code, stored)
        return found

    def _library(self, key: str) -> Path | None:
        for graph in kernels_of(self.record).loaded:
            for its_key, library in graph.libraries:
                if its_key == key:
                    return folders.unpack_library(folders.private_folder(), library)
        return None

    def matching(self, versions: _Versions, roots: tuple[Any, ...]) -> Match | None:
        """Return a frame whose guards hold, installed in the globals that are the first root."""
        has_more = bool(versions.waiting)
        for frame in versions.loaded:
            if isinstance(found := frame.check(roots), tuple):
                ready = frame.installed
                if ready is None or ready.scope is not roots[0] or ready.found != found:
                    ready = self._install(versions, frame, roots[0], found)
                if ready is not None:
                    return frame, ready
        if not has_more:
            return None
        self._load_next(versions)
        return self.matching(versions, roots)

    def _load_next(self, versions: _Versions) -> None:
        """Load the first waiting frame. It is listed until then, or a thread could miss it."""
        for stored in versions.waiting[:1]:
            try:
                versions.loaded.append(LoadedFrame(stored, versions.frame_code))
            except Exception as error:
                versions.faults.append(f"a stored frame cannot be read ({error!r})")
            versions.waiting = [each for each in versions.waiting if each is not stored]

    def _install(
        self, versions: _Versions, frame: LoadedFrame, scope: dict[str, Any], found: tuple[Any, ...]
    ) -> Installed | None:
        resume = functools.partial(_resume_global, weakref.ref(self))
        try:
            installed = frame.install(scope, found, self._library, resume)
        except Exception as error:
            versions.loaded = [each for each in versions.loaded if each is not frame]
            versions.faults.append(f"a stored frame cannot be linked: {error}")
            return None
        log.debug("serving %s from a stored frame", frame.stored.name)
        return installed

    def reasons(self, versions: _Versions, roots: tuple[Any, ...]) -> list[str]:
        """Say why no frame serves a call, first for the frame whose guards held the longest."""
        checked = ((frame.check(roots), frame) for frame in versions.loaded)
        failed = [(step, frame) for step, frame in checked if isinstance(step, int)]
        failed.sort(key=lambda each: -each[0])
        return [
            *(f"a guard failed: {frame.why_not(roots, step)}" for step, frame in failed),
            *(f"a frame was not stored, as {f.refusal}" for f in versions.stored if f.refusal),
            *versions.faults,
        ] or [NOT_STORED]

    def explain(self, versions: _Versions, roots: tuple[Any, ...]) -> None:
        """Log why no frame serves a call."""
        if log.isEnabledFor(logging.INFO):
            name = versions.stored[0].name if versions.stored else versions.frame_code.co_name
            for reason in self.reasons(versions, roots):
                self._log_once(name, reason)

    def _stored_call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return the stored bytecode for a call as a function, and its arguments, or None."""
        versions = self.versions(function.__code__, is_inline=function.__code__ is _INLINE)
        if not versions.stored:
            if not self._has_inline:
                self.explain(versions, ())
            return None
        scope, closure = function.__globals__, function.__closure__
        bind = FunctionType(versions.binder, scope, None, function.__defaults__)
        bind.__kwdefaults__ = function.__kwdefaults__
        try:
            values = bind(*args, **kwargs)
            free = [cell.cell_contents for cell in closure] if closure else ()
        except (TypeError, ValueError):
            return None  # the call itself will say what is wrong
        roots = (scope, *values, *free)
        if (match := self.matching(versions, roots)) is None:
            if "torch._dynamo" not in sys.modules:
                self.miss_before_import = (
                    f"importing Dynamo for {versions.stored[0].name} in spite of skip_tracing, "
                    f"as {self.reasons(versions, roots)[0]}"
                )
            self.explain(versions, roots)
            return None
        stored, installed = match[0].stored, match[1]
        if stored.breaks_in_callee or (stored.resumes and self._breaks_need_dynamo):
            log.debug("%s needs Dynamo to be imported, for a graph break", stored.name)
            return None
        return FunctionType(installed.flat, scope, None, None, closure), values

    @hide_from_dynamo
    def find(self, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return a function and its arguments that do the work of this call, or None."""
        if get_callback() is not None:
            return None  # Dynamo is at work, and `_replay/serving.py` offers it the frames
        if obstacle := runtime.obstacle():
            self._log_once(type(original).__name__, obstacle)
            return None
        found, first = None, entry.first_function(original)
        if type(first) is MethodType and type(first.__func__) is FunctionType:
            found = self._stored_call(first.__func__, (first.__self__, *args), kwargs)
        elif type(first) is FunctionType:
            found = self._stored_call(first, args, kwargs)
        if found is None and self._has_inline:
            inline = FunctionType(_INLINE, self._scope, None, None, (CellType(original),))
            if (found := self._stored_call(inline, args, kwargs)) is not None:
                self.miss_before_import = ""
        return found

    @hide_from_dynamo
    def resume(self, function: Any, digest: str, args: tuple[Any, ...]) -> Any:
        """Run the code that follows a graph break."""
        if get_callback() is not None or digest in self._eager:
            return function(*args)
        if (found := self.find(function, args, {})) is not None:
            return found[0](*found[1])
        return (self._compiled_call or _call)(function, *args)

    @functools.cached_property
    def _compiled_call(self) -> Callable[..., Any] | None:
        return lazy.compiler()(self.record, _call)


def _resume_global(
    replay: "weakref.ref[Replay]", resumed: CodeType, digest: str, scope: dict[str, Any]
) -> Any:
    """Return what Dynamo's bytecode calls to resume. If the code has free variables, that is a
    function which takes their cells."""
    compiled_frames.aliases[resumed] = digest

    @hide_from_dynamo
    def with_closure(closure: tuple[CellType, ...] | None) -> Any:
        function = FunctionType(resumed, scope, None, None, closure)
        return functools.partial(_resume, replay, function, digest)

    return with_closure if resumed.co_freevars else with_closure(None)


@hide_from_dynamo
def _resume(replay: "weakref.ref[Replay]", function: Any, digest: str, *args: Any) -> Any:
    owner = replay()
    return function(*args) if owner is None else owner.resume(function, digest, args)
