"""Spaces out the checks of a transform's state, by what they cost."""

import contextlib
import time
from collections.abc import Iterator


class Pace:
    """Says when to check the transform's state and write the pending calls, by what that costs."""

    _SHARE, _MOST_SHARE, _MOST_SECONDS = 0.005, 0.1, 1.0
    #: The seconds that writes may take beyond their share, less a fifth of the work so far.
    _GRACE, _GRACE_LOST = 0.1, 0.2

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._spent = self._cost = self._last_cost = 0.0
        #: When the next write is due: at once while writes take a small share of the time, and
        #: else before a second's work is at stake.
        self.due = self._began

    @contextlib.contextmanager
    def timing(self, worked: float) -> Iterator[None]:
        """Time a check and its write. `worked` is the time that all calls have taken."""
        began = time.thread_time()
        yield
        cost = time.thread_time() - began
        # The lesser of two, as a garbage collection may fall into one.
        self._cost, self._last_cost = min(cost, self._last_cost), cost
        grace = max(0, self._GRACE - worked * self._GRACE_LOST)
        self._spent += self._cost if grace else cost
        affordable = self._began + (self._spent + self._cost - grace) / self._SHARE
        latest = time.monotonic() + max(self._MOST_SECONDS, self._cost / self._MOST_SHARE)
        self.due = min(affordable, latest)


class Credit:
    """Says whether the check before a reuse is worth its time."""

    def __init__(self) -> None:
        #: The seconds by which such checks may still cost more than they save.
        self._credit = 5.0
        #: The least that one has taken.
        self._cost: float | None = None

    def affords(self, saving: float) -> bool:
        """Whether to make a check, after which stored calls would save this many seconds."""
        if (left := self._credit + saving - (self._cost or 0)) >= 0:
            self._credit = left
        return left >= 0

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        began = time.monotonic()  # other threads hash the weights
        yield
        cost = time.monotonic() - began
        self._cost = min(cost, self._cost or cost)
