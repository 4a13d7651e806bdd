"""Observes the jobs that Datasets sends to its pool under `num_proc`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ..._fingerprint.unreadable import is_refusal
from ..._fingerprint.walks import Scope, reached_by
from ..._torch.rules.modes import is_weight
from ..._torch.rules.tensors import version_of
from ..state.readings import KeyWalk, View
from . import findings
from .findings import Findings
from .watch import Start, Watch

#: A job yields its number, whether it is done, and either its progress or its result.
Message = tuple[Any, bool, Any]


class _Result(NamedTuple):
    content: Any
    found: Findings


class ObservedJob:
    """It is pickled by reference, so a spawned worker imports this package if it has not yet."""

    def __init__(
        self,
        job: Callable[..., Iterable[Message]],
        start: Start,
        own_files: tuple[str, ...],
        compares: bool,
    ) -> None:
        self.job, self.start, self.own_files, self.compares = job, start, own_files, compares

    def __call__(self, **kwargs: Any) -> Iterator[Message]:
        transform = kwargs.get("function"), kwargs.get("fn_kwargs")
        before = _state_of(transform) if self.compares else ""
        watch = Watch(self.start, self.own_files)
        messages = iter(self.job(**kwargs))
        try:
            watch.turn_on()
            for number, is_done, content in messages:
                if is_done:
                    watch.turn_off()
                    found = findings.settle(watch)
                    found.has_changed = self.compares and (
                        before is None or _state_of(transform) != before
                    )
                    content = _Result(content, found)
                yield number, is_done, content
        finally:
            watch.turn_off()


def _state_of(transform: tuple[Any, Any]) -> str | None:
    """It reads no weights, but tells whether they were written to. None if it cannot tell."""
    if transform[0] is None:
        return None
    try:
        weights = filter(is_weight, reached_by(transform))
        digests = {id(each): (each, b"%d" % version_of(each)) for each in weights}
        return KeyWalk(View(warns=False), Scope.ANY, digests).digest(transform)
    except Exception as error:
        is_refusal(error, False)  # raises it again if it came from a signal handler
        return None


def without_findings(
    messages: Iterable[Message], take: Callable[[Any, Findings], object]
) -> Iterator[Message]:
    """Give Datasets the messages that it expects, and `take` each job's number and findings."""
    for number, is_done, content in messages:
        if isinstance(content, _Result):
            take(number, content.found)
            content = content.content
        yield number, is_done, content
