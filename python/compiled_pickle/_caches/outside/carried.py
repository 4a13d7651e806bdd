"""The inputs of earlier runs whose traces are still in this process, such as a loaded model.

A later run that uses those traces opens no file, and yet depends on the same inputs.
"""

from collections.abc import Iterable
from typing import NamedTuple

from . import digests, inputs
from .digests import digest_in
from .inputs import Changes, Inputs


class Carried(NamedTuple):
    inputs: Inputs
    folder: bytes  # to which its paths are relative
    modes: dict[str, str]  # autocast and the default dtype

    def joined(self, later: "Carried") -> "Carried":
        both = dict(inputs.rebased(self.inputs, self.folder, later.folder))
        inputs.merge(both, later.inputs)
        modes = self.modes if self.modes == later.modes else {"mixed": digests.unknown().hex()}
        return Carried(both, later.folder, modes)


class Loaded(NamedTuple):
    #: Those that are still as they were when they were loaded.
    current: Inputs
    #: The others. What is in memory is then not what a new process would load.
    outdated: Inputs
    #: Tells that state of memory from any other. None if nothing is outdated.
    mark: str | None


#: What runs have read into a module or a library's own cache, by the working folder of the time.
#: No fingerprint shows who uses it later, so every later run depends on it.
_kept: dict[bytes, Inputs] = {}


def unobserved() -> Carried:
    """Stands for the inputs of a run that was made with `observe=False`."""
    return Carried({inputs.INCOMPLETE: digests.unknown()}, inputs.working_folder(), {})


def keep(found: Inputs, folder: bytes) -> None:
    if found:
        inputs.merge(_kept.setdefault(folder, {}), found)


def _mark_of_kept(key: bytes, value: bytes) -> bytes:
    """A library may have loaded its copy again, and nothing would show it. A module is reloaded
    only from the source that it has now."""
    if not key.endswith(b".py"):
        return digests.unknown()
    return key + digest_in(value) + b"".join(digests.file_digests([key[1:]]).values())


def check(passed: Iterable[Carried], modes: dict[str, str]) -> Loaded:
    """`passed` are the inputs of the lazily filled state that a key has passed over."""
    here, marks = inputs.working_folder(), set()
    current: Inputs = {}
    outdated: Inputs = {}
    sources = [(each, False) for each in passed]
    sources += [(Carried(each, folder, modes), True) for folder, each in list(_kept.items())]
    for source, is_kept in sources:
        loaded = dict(inputs.rebased(source.inputs, source.folder, here))
        changed = {key: loaded.pop(key) for key in Changes(loaded).counted}
        for key, value in changed.items():
            marks.add(_mark_of_kept(key, value) if is_kept else key + digest_in(value))
        if source.modes != modes:
            marks.add(repr(source.modes).encode())
        inputs.merge(outdated, changed)
        inputs.merge(current, loaded)
    return Loaded(current, outdated, inputs.digest_of_names(marks).hex() if marks else None)
