"""The limits on what a run may read, which docs/caches.md states."""

#: A run that reads more paths than this is not reused.
MAX_PATHS = 1_000_000
#: A larger file counts by its size and modification time.
MAX_FILE_SIZE = 16 * 2**30


def too_many_paths() -> str:
    return (
        f"it read more than the {MAX_PATHS:,} paths that a record holds; leave some out with "
        'configure(ignore=["file:FOLDER/*"])'
    )
