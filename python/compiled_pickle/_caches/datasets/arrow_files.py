"""The files in which `Dataset.map` stores a result: one for each shard, named after its key."""

import contextlib
import glob
import os
from collections.abc import Iterable, Iterator
from typing import Any


def files_of(folder: str, key: str) -> list[str]:
    return glob.glob(os.path.join(glob.escape(folder), f"cache-{key}*.arrow"))


def exist(folder: str | None, key: str) -> bool:
    return folder is not None and bool(files_of(folder, key))


def _renamed(path: str, old: str, new: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, name.replace(f"cache-{old}", f"cache-{new}", 1))


def adopt(folder: str, shards: Iterable[tuple[str, str]], key: str) -> None:
    """Give the finished shards of other runs a second name, under which Datasets will find them."""
    for old, name in shards:
        path = os.path.join(folder, name)
        with contextlib.suppress(OSError):  # it is then computed again
            os.link(path, _renamed(path, old, key))


def _mapped_tables(table: Any) -> Iterator[Any]:
    if isinstance(getattr(table, "path", None), str):
        yield table
    for row in getattr(table, "blocks", ()):
        for block in row:
            yield from _mapped_tables(block)


def rename(folder: str, old: str, new: str, dataset: Any) -> None:
    """Move a result to its final key. The data set keeps its memory maps, and learns their new
    paths, by which it is pickled."""
    tables = [*_mapped_tables(dataset._data), *_mapped_tables(dataset._indices)]
    for path in files_of(folder, old):
        target = _renamed(path, old, new)
        os.replace(path, target)
        for table in tables:
            if os.path.basename(table.path) == os.path.basename(path):
                table.path = _renamed(table.path, old, new)
