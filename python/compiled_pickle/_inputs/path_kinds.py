"""Sorts the paths that a run touches into inputs and noise."""

import enum
import functools
import os
import re
import sysconfig
from collections.abc import Iterable

from .. import _outside
from .._fingerprint.origins import installed_root
from . import credentials
from .name_patterns import NamePatterns


class PathKind(enum.Enum):
    PLAIN = enum.auto()
    NOISE = enum.auto()
    SECRET = enum.auto()  # it looks like a secret, and so gets a slow digest
    INSTALLED = enum.auto()  # in an installed package, which counts as a whole
    HUB = enum.auto()  # in the Hugging Face Hub's cache, where a snapshot never changes


#: Python, Inductor, NFS, Datasets and this package make these beside the user's own files.
_GENERATED = (
    *("__pycache__", "torchinductor_*", f".nfs{'[0-9a-f]' * 16}*"),
    *(f"cache-{'[0-9a-f]' * 16}*.arrow", "compiled_pickle"),
)
#: SQLite adds these to the name of a database.
_DATABASE_SUFFIXES = (b"-journal", b"-shm", b"-wal")
_is_generated = NamePatterns(_GENERATED)
_SPECIAL = NamePatterns((*_GENERATED, "*-journal", "*-shm", "*-wal", *credentials.SECRET_FILES))

_NOISY_FOLDER = re.compile(
    rb"^/(?:proc|sys|dev(?!/shm/))/|^/(?:etc|usr/share)/(?:ssl|pki|ca-certificates|zoneinfo)/"
    rb"|/(?:__pycache__|torchinductor_[^/]*|torch_extensions|\.triton|\.nv|\.locks)/"
    rb"|\.(?:dist|egg)-info/|/huggingface/(?:xet|download)/|/compiled_pickle/(?:runs|manifests|rows)-"
)
#: The variable that names each library's own cache, and its default.
_LIBRARY_CACHES = {
    "HF_HOME": "~/.cache/huggingface",
    "HF_DATASETS_CACHE": "",
    "HF_MODULES_CACHE": "",
    "TORCH_HOME": "~/.cache/torch",
    "MPLCONFIGDIR": "~/.cache/matplotlib",
}
_COMPILER_CACHES = (
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "NUMBA_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "PYTHONPYCACHEPREFIX",
)
HUB_FOLDER = re.compile(rb"(.*/(?:models|datasets|spaces)--[^/]+)/([^/]*)/?([^/]*)", re.DOTALL)


def is_noisy_name(name: bytes, folder: bytes) -> bool:
    """Whether a file is one that a library keeps for itself."""
    if name.endswith(_DATABASE_SUFFIXES):
        return os.path.isfile(os.path.join(folder, name.rpartition(b"-")[0]))
    return _is_generated(name)


@functools.cache
def _standard_library() -> tuple[bytes, ...]:
    folders = {sysconfig.get_path("stdlib"), os.path.dirname(os.__file__)}
    return tuple(os.path.realpath(os.fsencode(folder)) + b"/" for folder in folders)


class PathSorter:
    """Classifies paths that are relative to `base`. It caches each folder's result, as runs read
    many files from few folders."""

    def __init__(self, base: bytes, own_files: Iterable[str] = ()) -> None:
        """`own_files` are the files and folders that the cache itself reads and writes."""
        self._base = base
        self._folders: dict[bytes, tuple[PathKind, bytes]] = {}
        self._plain_folders: set[bytes] = set()
        self._own_files = own_files

    def _real_folders(self, folders: Iterable[str | None]) -> tuple[bytes, ...]:
        paths = (os.fsencode(os.path.expanduser(each)) for each in folders if each)
        found = [os.path.join(os.path.realpath(path), b"") for path in paths]
        # A variable may name a folder that is for much else, such as /tmp.
        return tuple(folder for folder in found if not (self._base + b"/").startswith(folder))

    @functools.cached_property
    def _noisy_folders(self) -> tuple[bytes, ...]:
        folders = [*map(os.environ.get, _COMPILER_CACHES), *filter(os.path.isdir, self._own_files)]
        return _standard_library() + self._real_folders(folders)

    @functools.cached_property
    def _library_caches(self) -> tuple[bytes, ...]:
        return self._real_folders(os.environ.get(*each) for each in _LIBRARY_CACHES.items())

    @functools.cached_property
    def _noisy_files(self) -> set[bytes]:
        own = (os.path.split(os.fsencode(each)) for each in self._own_files)
        real = functools.cache(os.path.realpath)
        return credentials.files() | {os.path.join(real(folder), name) for folder, name in own}

    def _classify(self, folder: bytes) -> tuple[PathKind, bytes]:
        given = os.path.join(os.path.normpath(os.path.join(self._base, folder)), b"")
        parent, _, name = folder.rstrip(b"/").rpartition(b"/")
        if parent and name not in (b".", b"..") and not os.path.islink(given[:-1]):
            real = self.folder(parent + b"/")[1] + name + b"/"
        else:
            real = os.path.join(os.path.realpath(os.path.join(self._base, folder)), b"")
        if _NOISY_FOLDER.search(given) or _NOISY_FOLDER.search(real):
            return PathKind.NOISE, real
        if installed_root(os.fsdecode(real + b"_")) is not None:
            return PathKind.INSTALLED, real
        if real.startswith(self._noisy_folders):
            return PathKind.NOISE, real
        if (hub := HUB_FOLDER.match(real)) and os.path.isdir(hub[1] + b"/snapshots"):
            is_content = hub[2] in (b"snapshots", b"refs", b"blobs")
            return PathKind.HUB if is_content else PathKind.NOISE, real
        return PathKind.PLAIN, real

    def folder(self, folder: bytes) -> tuple[PathKind, bytes]:
        """Return what a folder is, and its real path with a slash at the end."""
        found = self._folders.get(folder)
        if found is None:
            found = self._folders[folder] = kind, real = self._classify(folder)
            is_mixed = any(each.rpartition(b"/")[0] == real[:-1] for each in self._noisy_files)
            is_special = is_mixed or credentials.SECRET_FOLDER.search(real)
            if kind is PathKind.PLAIN and not is_special:
                self._plain_folders.add(folder)
        return found

    def relative(self, real: bytes) -> bytes:
        return real.removeprefix(self.folder(b"")[1])

    def may_be_output(self, real: bytes) -> bool:
        is_data = self.of(real) in (PathKind.PLAIN, PathKind.SECRET)
        is_within = self.folder(real + b"/")[0] is PathKind.PLAIN
        return is_data and is_within and not (real + b"/").startswith(self._library_caches)

    def real(self, path: bytes) -> bytes:
        """Return one name for a file, however the run spelled its folder."""
        head, slash, name = (path.rstrip(b"/") or path).rpartition(b"/")
        if name in (b"", b".", b".."):
            return self.folder(path)[1].rstrip(b"/")
        return self.folder(head + slash)[1] + name

    def spellings(self, reals: set[bytes]) -> list[bytes]:
        """Return the names that these real paths have in the folders that were judged so far."""
        folders: dict[bytes, list[bytes]] = {}
        for folder, (_, real) in list(self._folders.items()):
            folders.setdefault(real, []).append(folder)
        parts = (real.rpartition(b"/") for real in reals)
        return [each + name for head, _, name in parts for each in folders.get(head + b"/", ())]

    def of(self, path: bytes) -> PathKind:
        head, slash, name = path.rpartition(b"/")
        kind, real = self.folder(head + slash)
        if is_noisy_name(name, real) or real + name in self._noisy_files:
            return PathKind.NOISE
        is_secret = credentials.is_secret_name(name) or credentials.SECRET_FOLDER.search(real)
        return PathKind.SECRET if kind is PathKind.PLAIN and is_secret else kind

    def not_plain(self, paths: tuple[bytes, ...]) -> dict[bytes, PathKind]:
        """Return the kind of each path that is not PLAIN. This is quick for many paths."""
        doubtful = _outside.doubtful_paths(paths, self._plain_folders, *_SPECIAL.affixes)
        # Most are doubtful only for a new folder. Once that is judged, `of` need not see them.
        for folder in {path[: path.rfind(b"/") + 1] for path in doubtful}:
            self.folder(folder)
        doubtful = _outside.doubtful_paths(tuple(doubtful), self._plain_folders, *_SPECIAL.affixes)
        return {path: kind for path in doubtful if (kind := self.of(path)) is not PathKind.PLAIN}
