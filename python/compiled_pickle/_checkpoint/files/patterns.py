"""Globs and regular expressions that choose parameters or modules, as PEFT's target_modules may."""

import contextlib
import fnmatch
import re
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator

from ..._torch.names import ORIGINAL
from .errors import LimitError

_SYNTAX = re.compile(r"\\[.dw]|\.[*+(\[]|\*\.|[*$]$|^\^")
#: A pattern of the prefix alone is how a program strips it, and so is not matched.
_PREFIX = re.compile(
    rf"""(?<![^.^(|*:]) {ORIGINAL} (?: \\\.(?=[\w(\[\\.]) | \.(?=[\w(\[\\*+]) )  # before a name
    | (?<=[\w)\]*+]) \\\. {ORIGINAL} (?=$|[|)$])  # after the last one""",
    re.VERBOSE,
)
_MAX_SECONDS = 5
_TOO_SLOW = f"its patterns and names take more than the limit of {_MAX_SECONDS} seconds to match"


def is_pattern(text: str) -> bool:
    return bool(_SYNTAX.search(text)) and not re.search(r"(?<!\\)\s", text)


def without_prefix(pattern: str) -> str:
    return _PREFIX.sub("", _PREFIX.sub("", pattern))  # twice for a wrapper in a wrapper


def matches_any(pattern: str, names: Iterable[str]) -> bool:
    """Whether the pattern matches a name, as a glob or a regex. Call this under `time_limit`."""
    tests = []
    for source in (pattern, rf"\A{fnmatch.translate(pattern)}"):
        with (
            contextlib.suppress(re.error, RecursionError, OverflowError),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            tests.append(re.compile(source).search)
    return any(test(name) for name in names for test in tests)


def _stop(*_: object) -> None:
    raise LimitError(_TOO_SLOW)


@contextlib.contextmanager
def time_limit() -> Iterator[None]:
    """Limit the block's CPU time. A short regex can take years, and only a signal interrupts it."""
    if not hasattr(signal, "SIGVTALRM") or threading.current_thread() != threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, _stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MAX_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
