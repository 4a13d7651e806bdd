"""Sorts the paths that a run touches into inputs and noise."""

import enum
import functools
import os
import re
import sysconfig

from ... import _outside
from . import credentials
from .name_patterns import Names


class Place(enum.Enum):
    PLAIN = enum.auto()
    NOISE = enum.auto()
    DOTENV = enum.auto()  # a file of settings and credentials
    INSTALLED = enum.auto()  # in an installed package, which counts as a whole
    HUB = enum.auto()  # in the Hugging Face Hub's cache, where a snapshot never changes


_LOGS = ("*.log", "events.out.tfevents.*", "nohup.out", "slurm-*.out")
_LOCKS = ("*.lock", "*.lck", "*.pid", "*-journal", "*-shm", "*-wal", "*.incomplete", ".nfs*")
_COMPILED = ("__pycache__", "*.pyc", "*.pyo", "*.nbc", "*.nbi", "torchinductor_*")
_LITTER = ("*.swp", ".DS_Store", ".ipynb_checkpoints", "CACHEDIR.TAG")
#: What Datasets and this package store beside a data set.
_RESULTS = (f"cache-{'[0-9a-f]' * 16}*.arrow", "compiled_pickle")
_OLD_LOGS = tuple(f"*.log.{number}" for number in range(1, 10))
_NOISY_NAMES = _LOGS + _OLD_LOGS + _LOCKS + _COMPILED + _LITTER + _RESULTS + credentials.FILE_NAMES
_DOTENV_NAMES = ("*.env", ".env.*")
# These take the last part of a path.
is_noisy_name = Names(_NOISY_NAMES)
is_dotenv = Names(_DOTENV_NAMES)
_SPECIAL = Names(_NOISY_NAMES + _DOTENV_NAMES)

_NOISY_FOLDER = re.compile(
    rb"^/(?:proc|sys|dev(?!/shm/))/|^/(?:etc|usr/share)/(?:ssl|pki|ca-certificates|zoneinfo)/"
    rb"|/(?:__pycache__|torchinductor_[^/]*|torch_extensions|\.triton|\.nv|\.locks)/"
    rb"|\.(?:dist|egg)-info/|/huggingface/(?:xet|download)/|" + credentials.FOLDER
)
_COMPILER_CACHES = (
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "NUMBA_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "PYTHONPYCACHEPREFIX",
)
_INSTALLED = re.compile(rb"/(?:site|dist)-packages/")
HUB_FOLDER = re.compile(rb"(.*/(?:models|datasets|spaces)--[^/]+)/([^/]*)/?([^/]*)", re.DOTALL)


@functools.cache
def _standard_library() -> tuple[bytes, ...]:
    folders = {sysconfig.get_path("stdlib"), os.path.dirname(os.__file__)}
    return tuple(os.path.realpath(os.fsencode(folder)) + b"/" for folder in folders)


class Places:
    """Judges paths that are relative to `base`. It remembers each folder, as runs read many
    files from few folders."""

    def __init__(self, base: bytes) -> None:
        self._base = base
        self._folders: dict[bytes, tuple[Place, bytes]] = {}
        self._plain_folders: set[bytes] = set()

    @functools.cached_property
    def _compiler_caches(self) -> tuple[bytes, ...]:
        folders = filter(None, map(os.environ.get, _COMPILER_CACHES))
        found = [os.path.join(os.path.realpath(os.fsencode(folder)), b"") for folder in folders]
        # A variable may name a folder that is for much else, such as /tmp.
        return tuple(folder for folder in found if not (self._base + b"/").startswith(folder))

    @functools.cached_property
    def _credentials(self) -> set[bytes]:
        return credentials.named_files()

    def _judge(self, folder: bytes) -> tuple[Place, bytes]:
        given = os.path.join(os.path.normpath(os.path.join(self._base, folder)), b"")
        parent, _, name = folder.rstrip(b"/").rpartition(b"/")
        if parent and name not in (b".", b"..") and not os.path.islink(given[:-1]):
            real = self.folder(parent + b"/")[1] + name + b"/"
        else:
            real = os.path.join(os.path.realpath(os.path.join(self._base, folder)), b"")
        if _NOISY_FOLDER.search(given) or _NOISY_FOLDER.search(real):
            return Place.NOISE, real
        if _INSTALLED.search(real):
            return Place.INSTALLED, real
        if real.startswith(_standard_library() + self._compiler_caches):
            return Place.NOISE, real
        if hub := HUB_FOLDER.match(real):
            is_content = hub[2] in (b"snapshots", b"refs", b"blobs")
            return Place.HUB if is_content else Place.NOISE, real
        return Place.PLAIN, real

    def folder(self, folder: bytes) -> tuple[Place, bytes]:
        """Return what a folder is, and its real path with a slash at the end."""
        found = self._folders.get(folder)
        if found is None:
            found = self._folders[folder] = self._judge(folder)
            holds_credentials = any(each.startswith(found[1]) for each in self._credentials)
            if found[0] is Place.PLAIN and not holds_credentials:
                self._plain_folders.add(folder)
        return found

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

    def of(self, path: bytes) -> Place:
        head, slash, name = path.rpartition(b"/")
        place, real = self.folder(head + slash)
        if is_noisy_name(name) or real + name in self._credentials:
            return Place.NOISE
        return Place.DOTENV if place is Place.PLAIN and is_dotenv(name) else place

    def not_plain(self, paths: tuple[bytes, ...]) -> dict[bytes, Place]:
        """Sort many paths at once."""
        doubtful = _outside.doubtful_paths(paths, self._plain_folders, *_SPECIAL.affixes)
        return {path: place for path in doubtful if (place := self.of(path)) is not Place.PLAIN}
