"""The limits of a record, which docs/caches.md states, and the way to tell the user anything."""

import sys

from .. import _settings

#: A run that reads more paths than this is not reused.
MAX_PATHS = 1_000_000
#: A larger file counts by its size and modification time.
MAX_FILE_SIZE = 16 * 2**30
#: The records that are kept for one transform on one input. Older results are no longer found.
MAX_RECORDS = 32


def too_many_paths() -> str:
    return (
        f"it read more than the {MAX_PATHS:,} paths that a record holds; leave some out with "
        'configure(ignore=["file:FOLDER/*"])'
    )


def say(message: str) -> None:
    print(f"compiled_pickle: {message}", file=sys.stderr)


def tell(message: str) -> None:
    """For what `explain_misses=False` turns off."""
    if _settings.current.explain_misses is not False:
        say(message)


def explain_rows(name: str, reason: str) -> None:
    if _settings.current.explain_misses:
        say(f"{name} cannot reuse rows, since {reason}")


def listed(names: list[str], most: int = 5) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")
