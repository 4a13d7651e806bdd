"""The lines that a cache writes to standard error."""

import sys

from . import _settings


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
