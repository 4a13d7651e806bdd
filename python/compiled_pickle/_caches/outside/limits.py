"""The limits of a record. docs/outside-inputs.md states them."""

import sys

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
