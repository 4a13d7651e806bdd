"""What earlier runs have read into a module or a library's own cache, where no key sees it.

A later run that uses it opens no file, and yet depends on the same inputs.
"""

from typing import NamedTuple

from . import digests, inputs
from .digests import digest_in
from .inputs import Changes, Inputs


class RetainedInputs(NamedTuple):
    #: Those that are still as they were when they were loaded.
    current: Inputs
    #: The others. What is in memory is then not what a new process would load.
    outdated: Inputs
    #: Tells that state of memory from any other. None if nothing is outdated.
    state_digest: str | None


#: By the working folder of the time.
_kept: dict[bytes, Inputs] = {}


def keep(found: Inputs, folder: bytes) -> None:
    if found:
        inputs.merge(_kept.setdefault(folder, {}), found)


def _outdated_state(key: bytes, value: bytes) -> bytes:
    """A library may have loaded its copy again, and nothing would show it. A module is reloaded
    only from the source that it has now."""
    if not key.endswith(b".py"):
        return digests.unknown()
    return key + digest_in(value) + b"".join(digests.file_digests([key[1:]]).values())


def check() -> RetainedInputs:
    here, states = inputs.working_folder(), set[bytes]()
    current: Inputs = {}
    outdated: Inputs = {}
    for folder, kept in list(_kept.items()):
        loaded = dict(inputs.rebased(kept, folder, here))
        changed = {key: loaded.pop(key) for key in Changes(loaded).counted}
        states.update(_outdated_state(key, value) for key, value in changed.items())
        inputs.merge(outdated, changed)
        inputs.merge(current, loaded)
    return RetainedInputs(
        current, outdated, inputs.digest_of_names(states).hex() if states else None
    )
