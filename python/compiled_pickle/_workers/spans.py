"""Ranges of addresses."""

import bisect
import ctypes
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

#: Less memory than this is cheaper to copy than to share.
LARGE = 64 * 1024

_MAPPING = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) |^VmFlags:(.*)", re.MULTILINE)


class Span(NamedTuple):
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    def memory(self) -> memoryview:
        """Return a view of these addresses. The caller must keep their owner alive."""
        return memoryview((ctypes.c_char * self.size).from_address(self.start)).cast("B")


class Regions:
    """The union of some spans. Spans that overlap or touch form one region."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self.all: list[Span] = []
        for span in sorted(spans):
            if self.all and span.start <= self.all[-1].end:
                self.all[-1] = Span(self.all[-1].start, max(self.all[-1].end, span.end))
            elif span.size:
                self.all.append(span)
        self._starts = [region.start for region in self.all]

    def around(self, span: Span) -> Span | None:
        """Return the region that holds all of `span`."""
        index = bisect.bisect_right(self._starts, span.start) - 1
        return self.all[index] if index >= 0 and span.end <= self.all[index].end else None

    def overlap(self, span: Span) -> bool:
        index = bisect.bisect_left(self._starts, span.end) - 1
        return index >= 0 and span.start < self.all[index].end


def copied_on_fork() -> Regions:
    """Return the memory that a forked child gets as a writable copy of its own. That leaves out
    shared and read-only mappings, and those that a driver has marked not to be forked."""
    spans, span = [], Span(0, 0)
    for start, end, flags in _MAPPING.findall(Path("/proc/self/smaps").read_bytes()):
        if start:
            span = Span(int(start, 16), int(end, 16))
        elif {b"wr", b"sh", b"ms", b"dc", b"wf", b"io"}.intersection(flags.split()) == {b"wr"}:
            spans.append(span)
    return Regions(spans)
