"""Observes the jobs that Datasets sends to its pool under `num_proc`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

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

    def __init__(self, job: Callable[..., Iterable[Message]], start: Start) -> None:
        self.job, self.start = job, start

    def __call__(self, **kwargs: Any) -> Iterator[Message]:
        watch = Watch(self.start)
        messages = iter(self.job(**kwargs))
        try:
            watch.turn_on()
            for number, is_done, content in messages:
                if is_done:
                    watch.turn_off()
                    content = _Result(content, findings.settle(watch))
                yield number, is_done, content
        finally:
            watch.turn_off()


def without_findings(
    messages: Iterable[Message], take: Callable[[Any, Findings], object]
) -> Iterator[Message]:
    """Give Datasets the messages that it expects, and `take` each job's number and findings."""
    for number, is_done, content in messages:
        if isinstance(content, _Result):
            take(number, content.found)
            content = content.content
        yield number, is_done, content
