"""What identifies an installed package: its version, or else its content."""

import glob
import importlib.machinery
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

import xxhash

from .._fingerprint.origins import Origin, file_origin, installed_root, is_standard
from . import IMPORT_TIME
from .digests import digest, file_digests

#: A new version of these is not a reason to compute everything again.
_UNCOUNTED = {"torch", "functorch", "torchgen", "numpy", "compiled_pickle", "__main__"}
_SEPARATORS = re.compile(r"[-_.]+")


class Package(NamedTuple):
    digest: bytes
    distribution: str | None = None


_ABSENT = Package(digest(b"not installed"))
#: By name, each imported package's spec and identity. Its loaded code cannot change.
_imported: dict[str, tuple[object, Package]] = {}


def _counts(name: str) -> bool:
    return name.partition(".")[0] not in _UNCOUNTED and not is_standard(name)


def name_of_module(module: str) -> str | None:
    """Return the installed package that a module is in, if it is one that counts."""
    if not _counts(module):
        return None
    parts = module.split(".")
    for count in range(1, len(parts) + 1):
        name = ".".join(parts[:count])
        spec = _spec(name)
        if spec is None:
            return None
        # A namespace package has no location, and a user's package may hold an extension module.
        if spec.has_location and file_origin(str(spec.origin)) is Origin.LIBRARY:
            return name
    return None


def is_missing(module: str) -> bool:
    top = module.partition(".")[0]
    return _counts(top) and top not in sys.modules and _spec(top) is None


def name_of_file(path: str) -> str | None:
    """Return the installed package that a file is in, if it is one that counts."""
    if (root := installed_root(path)) is None:
        return None
    return name_of_module(".".join(part.partition(".")[0] for part in path[len(root) :].split("/")))


def _spec(name: str) -> importlib.machinery.ModuleSpec | None:
    """Find a module without importing it or its parents."""
    spec = getattr(sys.modules.get(name), "__dict__", {}).get("__spec__")
    if isinstance(spec, importlib.machinery.ModuleSpec):
        return spec
    if name in sys.modules:
        return None
    parent, _, last = name.rpartition(".")
    if not last:
        return None
    if not parent:
        finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
        return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
    folders = getattr(_spec(parent), "submodule_search_locations", None)
    # Under its full name, a namespace package would look for its parent in sys.modules.
    return importlib.machinery.PathFinder.find_spec(last, list(folders)) if folders else None


def _canonical(name: str) -> str:
    return _SEPARATORS.sub("-", name).lower()


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _metadata_folder(root: Path, name: str, origin: Path) -> Path | None:
    """The `.dist-info` or `.egg-info` in `root` that lists the module's file."""
    entries, own = sorted(glob.glob("*.*-info", root_dir=root)), _canonical(name)
    named = [each for each in entries if _canonical(each.rpartition(".")[0].split("-")[0]) == own]
    line = f"\n{origin.relative_to(root).as_posix()},"
    for entry in named + entries:
        listed = _text((folder := root / entry) / "RECORD")
        if line in f"\n{listed}":
            return folder
        if not listed and (entry in named or name in _text(folder / "top_level.txt").split()):
            return folder
    return None


def _field(metadata: Path, field: str) -> str | None:
    text = _text(metadata / "METADATA") or _text(metadata / "PKG-INFO") or _text(metadata)
    found = re.search(rf"^{field}: *(\S+)", text, re.MULTILINE)
    return found[1] if found else None


def _content(root: Path, origin: Path, metadata: Path | None) -> bytes:
    # In an archive, the nearest thing that exists is the archive.
    files = {str(next(path for path in (origin, *origin.parents) if path.exists()))}
    if origin.name.startswith("__init__."):
        for folder, folders, names in os.walk(origin.parent):
            folders[:] = [name for name in folders if name != "__pycache__"]
            files.update(os.path.join(folder, name) for name in names)
    if metadata is not None:  # a distribution may have several top-level modules
        listed = (line.rsplit(",", 2)[0] for line in _text(metadata / "RECORD").splitlines())
        files.update(
            str(root / name) for name in listed if not name.startswith(("..", metadata.name))
        )
    paths = [os.fsencode(file) for file in sorted(files)]
    hasher = xxhash.xxh3_128()
    wanted = [path for path in paths if b"/__pycache__/" not in path]
    for path, found in file_digests(wanted).items():
        hasher.update(path[len(os.fsencode(root)) :] + b"\0" + found)
    return hasher.digest()


def _identify(name: str, spec: importlib.machinery.ModuleSpec) -> Package:
    origin = Path(str(spec.origin)).absolute()
    depth = name.count(".") + origin.name.startswith("__init__.")
    root = origin.parents[min(depth, len(origin.parents) - 1)]
    metadata = _metadata_folder(root, name, origin)
    version = _field(metadata, "Version") if metadata else None
    if metadata is None or version is None:
        return Package(_content(root, origin, metadata))
    distribution = _field(metadata, "Name")
    if name in sys.modules and metadata.stat().st_ctime > IMPORT_TIME:
        loaded = vars(sys.modules[name]).get("__version__")
        if isinstance(loaded, str) and loaded != version:  # upgraded under a running process
            return Package(digest(f"{loaded} under {version}".encode()), distribution)
    # Conda's packages name the folder in which they were built.
    if (metadata / "direct_url.json").exists() and "conda" not in _text(metadata / "INSTALLER"):
        return Package(_content(root, origin, metadata), distribution)
    return Package(digest(version.encode()), distribution)


def _of_distribution(name: str) -> Package:
    """Identify a package by the name that pip knows, which `depends_on` also accepts."""
    import importlib.metadata

    try:
        found = importlib.metadata.distribution(name)
    except (importlib.metadata.PackageNotFoundError, ValueError):
        return _ABSENT
    identity = str(found.version)
    if found.read_text("direct_url.json"):
        files = (str(file.locate()) for file in found.files or () if "-info/" not in str(file))
        paths = [os.fsencode(file) for file in sorted(files) if not file.endswith(".pyc")]
        identity += b"".join(file_digests(paths).values()).hex()
    return Package(digest(identity.encode()), name)


def identify(name: str) -> Package:
    spec = _spec(name)
    if spec is None or not spec.has_location:
        return _of_distribution(name)
    if name not in sys.modules:
        return _identify(name, spec)
    if name not in _imported or _imported[name][0] is not spec:  # a reload makes a new spec
        _imported[name] = spec, _identify(name, spec)
    return _imported[name][1]
