"""What earlier runs have read into a module or a library's own cache, where no key sees it.

A later run that uses it opens no file, and yet depends on the same inputs.
"""

from typing import NamedTuple

from . import digests, inputs
from .digests import digest_in
from .inputs import Changes, Inputs


class RetainedInputs(NamedTuple):
    #: The inputs that are unchanged since they were loaded.
    current: Inputs
    #: The inputs that have changed, so that a new process would load something else.
    outdated: Inputs
    #: Identifies the outdated state in memory. None if nothing is outdated.
    state_digest: str | None


#: The retained inputs, by the working folder that their paths are relative to.
_kept: dict[bytes, Inputs] = {}


def keep(found: Inputs, folder: bytes) -> None:
    if found:
        inputs.merge(_kept.setdefault(folder, {}), found)


def _outdated_state(key: bytes, value: bytes) -> bytes:
    """Identify what is in memory of a changed input: for a module, its old and new sources. Any
    other file gives a unique value, since a library may have reloaded it unseen."""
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
    state_digest = inputs.digest_of_names(states).hex() if states else None
    return RetainedInputs(current, outdated, state_digest)
