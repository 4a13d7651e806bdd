from collections.abc import Callable, Container
from types import FrameType
from typing import Any, TypeAlias, final

from typing_extensions import Buffer

# What a run can do to a path or a variable.
READ: int
PROBE: int  # asks whether it exists
WRITE: int
APPEND: int
UPDATE: int  # reads a file or writes it, and we cannot tell which
REMOVE: int  # also by renaming it
CREATED: int  # native code has just made it, as it does a temporary file
WRITE_ASIDE: int  # writes a log, a lock or a library's own cache
LIST: int
FOLLOW_LINK: int
MAKE_FOLDER: int
EXECUTE: int  # the subject is a code object
FIND_CLASS: int  # the subject is the names of a module and of what pickle looks up in it
CONNECT: int  # the subject is SQLite's name for a database
READ_VARIABLE: int
SET_VARIABLE: int
LIST_VARIABLES: int
RUN_PROGRAM: int  # the subject is the arguments of an audit event
IMPORTED: int  # the subject is the time at which the import began, or None for `ctypes`
LOG_FULL: int
BATCH_FULL: int  # the subject is a copy of the log's latest paths
FAILURE: int  # the subject is an exception that a hook met

# What a frame on the stack says about a read beneath it. These are bits.
USER: int
LIBRARY: int  # other than the standard library
NOISE: int  # what it reads is no input, unless the user's code is in between
THIN: int  # it only passes on its caller's request, as `os.getenv` does
KEEPER: int  # it may keep what it reads where no fingerprint looks
LOADER: int  # it may read, in native code, any file that it finds
RESOLVER: int  # it probes each folder of a path, only to find links
BOUNDARY: int  # the run starts beneath it
SETTINGS: int  # it reads the variables that its user names

PATH_MISSING: int
PATH_FILE: int
PATH_FOLDER: int

KIND_FILE: int
KIND_MADE: int
KIND_PROBE: int
KIND_FOLDER: int
KIND_OUTPUT: int
DIGEST_SIZE: int
STAMP_SIZE: int

_Log: TypeAlias = tuple[
    dict[bytes, bytes],  # paths that were read, with their stamps
    dict[bytes, int],  # paths that were probed, with their types
    dict[bytes, bool],  # variables, with whether a keeper read them
    set[bytes],  # paths that a keeper read
    set[bytes],  # paths that were read after the first thousand, and have no stamps
    dict[bytes, int],  # the latest of those, with the times at which they were read
    bytes,  # the working folder at the start
    int,  # the most paths to hold; 0 passes every event on, and -1 adds each path to the unstamped
    Callable[[int, Any, bool], object],  # called with (event, subject, is by a keeper)
]

@final
class Tap:
    """Calls `original`, after noting its first argument, which may also be given as `keyword`."""

    def __new__(cls, original: Callable[..., Any], event: int, keyword: str) -> Tap: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    @property
    def __wrapped__(self) -> Callable[..., Any]: ...

def bind(
    role_of: Callable[[FrameType], int] = ...,
    set_eval_frame: Callable[[Any], Any] = ...,
    mapped_inodes: Callable[[], Container[int]] = ...,
) -> None: ...
def hook_libraries() -> None:
    """Make the loaded native libraries append their paths to the journals. Raises OSError."""

def open_journal(descriptor: int, is_own: bool, /) -> None: ...
def inherit_journals(keeps_parents: bool, /) -> None:
    """Give up ownership of the parent's journal, in a forked child."""

def watch_journal(change: int, /) -> int:
    """Add `change` to the number of watchers, and return the journal's position. Events that were
    already logged will be logged again if they recur."""

def read_journal(position: int, /) -> tuple[list[tuple[int, bytes, bytes, int, bytes | None]], int]:
    """Return the entries from here on, and the position after them. Each has an event, the folder
    of a relative path, the path, the time, and the stamp then, unless it was only probed."""

def tell_ancestors(event: int, path: bytes, /) -> None: ...
def add_hook() -> bool:
    """Add the audit hook if it is not there yet. False if another hook refused it."""

def set_watched(log: _Log, watched: bool, /) -> None: ...
def note(event: int, subject: object, /) -> None: ...
def note_variable(name: object, /) -> None: ...
def stamp(path: bytes, /) -> tuple[int, bytes, bool]:
    """Return the type, the stamp, and whether the next write is sure to change the stamp."""

def digest_files(
    reads: dict[bytes, bytes], inputs: dict[bytes, bytes], started: int, max_size: int, /
) -> list[bytes]:
    """Add to `inputs` each file that still has its stamp. Return those that do not, those that
    changed near or after the time `started`, and those that are larger than `max_size`."""

def find_changes(
    inputs: dict[bytes, bytes],
    holds: Callable[[bytes, bytes], bool],
    on_change: Callable[[bytes], bool],
    max_size: int,
    /,
) -> int:
    """Call `on_change` with each input that has changed, until it returns False. `holds` judges
    the kinds that are not files. Return how many unchanged files were given a new stamp."""

def digest_batch(
    paths: tuple[bytes, ...],
    inputs: dict[bytes, bytes],
    base: bytes,
    started: int,
    mapped: Container[int],
    /,
) -> list[bytes]:
    """Add to `inputs` the small files that last changed before `started`, and return the rest."""

def doubtful_paths(
    paths: tuple[bytes, ...],
    folders: set[bytes],
    starts: tuple[bytes, ...],
    ends: tuple[bytes, ...],
    /,
) -> list[bytes]:
    """Return the paths outside `folders`, and those whose names have one of the affixes."""

def summarise(inputs: dict[bytes, bytes], /) -> bytes:
    """Return a digest of the names and digests, whatever their order."""

def pack(inputs: dict[bytes, bytes], /) -> bytes: ...
def pack_calls(
    paths: tuple[tuple[bytes, ...], ...],
    inputs: dict[bytes, bytes],
    other_keys: dict[bytes, tuple[bytes, ...]],
    /,
) -> tuple[bytearray, bytearray, bytearray]:
    """Take the paths that each call has read. A path's keys are its file's and its `other_keys`.
    Return each call's count of keys among `inputs`, their numbers, and those inputs packed."""

def unpack(packed: Buffer, /) -> dict[bytes, bytes]: ...
