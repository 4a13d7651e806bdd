"""Observes the jobs that Datasets sends to its pool under `num_proc`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ..._fingerprint.unreadable import is_refusal
from ..._inputs.collectors import Collector
from ..._inputs.findings import Findings
from ..._inputs.watch import RunStart
from ..state.readings import KeyWalk, View

#: A job yields its number, whether it is done, and either its progress or its result.
Message = tuple[Any, bool, Any]


#: Runs a job, and returns its messages and a report that is complete once they end.
Runner = Callable[..., tuple[Iterable[Message], Any]]


class JobResult(NamedTuple):
    content: Any
    found: list[Findings]
    has_changed: bool
    report: Any


class ObservedJob(NamedTuple):
    """Runs a job under observation. Unpickling it makes a spawned worker import this package."""

    job: Callable[..., Iterable[Message]]
    start: RunStart
    own_files: tuple[str, ...]
    #: Whether to check if the job changes the worker's copy of the transform.
    compares: bool
    runner: Runner | None = None

    def __call__(self, **kwargs: Any) -> Iterator[Message]:
        transform = kwargs.get("function"), kwargs.get("fn_kwargs")
        before = _state_of(transform) if self.compares else ""
        with Collector(self.start, self.own_files, []) as collector:
            if self.runner:
                messages, report = self.runner(self.job, kwargs, collector)
            else:
                messages, report = self.job(**kwargs), None
            for number, is_done, content in messages:
                if is_done:
                    collector.settle()
                    has_changed = self.compares and (
                        before is None or _state_of(transform) != before
                    )
                    content = JobResult(content, collector.found, has_changed, report)
                yield number, is_done, content


def _state_of(transform: tuple[Any, Any]) -> str | None:
    """Return a digest, or None on an error."""
    if transform[0] is None:
        return None
    try:
        return KeyWalk(View(warns=False)).digest(transform)
    except Exception as error:
        is_refusal(error, False)  # raises it again if it came from a signal handler
        return None


def without_findings(
    messages: Iterable[Message], take: Callable[[Any, JobResult], object]
) -> Iterator[Message]:
    """Give Datasets the messages that it expects, and `take` each job's number and result."""
    for number, is_done, content in messages:
        if isinstance(content, JobResult):
            take(number, content)
            content = content.content
        yield number, is_done, content
