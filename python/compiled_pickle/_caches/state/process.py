"""The state that is in no value: the environment, torch's switches and the global generators."""

import os
from collections.abc import Collection
from typing import Any, NamedTuple

import xxhash

from ..._inputs import credentials, random_state
from ..._inputs.random_state import Position
from ..._torch import ambient
from .plain_data import NotPlainError


class Changes(NamedTuple):
    """What a run changed in the process, in stored form."""

    #: By name, a digest of the value before, and the value after or None.
    variables: dict[str, Any]
    switches: dict[str, str]
    #: By name, a digest of the position before, whether it is seeded after, and its state then.
    generators: dict[str, Any]

    def names(self) -> list[str]:
        return [*(f"os.environ[{name!r}]" for name in self.variables), *self.switches]


NO_CHANGES = Changes({}, {}, {})


def _digest(value: str | None) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(value).encode())


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # it has been removed
        return None


class ProcessState:
    """A snapshot of the environment, torch's switches, the generators and the working folder."""

    def __init__(self) -> None:
        self.variables, self.switches = dict(os.environ), ambient.switches()
        self.positions, self._folder = random_state.positions(), _working_folder()

    def changed_settings(self, library_variables: Collection[str]) -> Changes:
        """Return all changes but draws. Raises NotPlainError, naming what a hit cannot restore.

        `library_variables` are left out: a library sets them again, and one may hold an address.
        """
        if _working_folder() != self._folder:
            raise NotPlainError("the working folder")
        variables = {}
        now = dict(os.environ)
        for name in sorted((now | self.variables).keys() - {*library_variables}):
            old, new = self.variables.get(name), now.get(name)
            if old == new or credentials.is_session_variable(name):
                continue
            if any(credentials.is_secret(name, value) for value in (old, new)):
                raise NotPlainError(f"os.environ[{name!r}], which may hold a secret")
            variables[name] = [_digest(old), new]
        switches = {k: v for k, v in ambient.switches().items() if self.switches.get(k, v) != v}
        return Changes(variables, switches, {})

    def changes(self, library_variables: Collection[str]) -> Changes:
        """Return `changed_settings`, with the seeded generators that have moved."""
        moved = random_state.moved_since(self.positions).items()
        drawn = {name: [old.digest.hex(), *new] for name, (old, new) in moved if new.is_seeded}
        return self.changed_settings(library_variables)._replace(generators=drawn)

    def put_back(self, variables: Collection[str]) -> None:
        for name in variables:
            _set_variable(name, self.variables.get(name))
        ambient.set_switches(self.switches)
        for name, (old, _) in random_state.moved_since(self.positions).items():
            if old.state is not None:
                random_state.move(name, old)


def may_apply(changes: Changes) -> bool:
    """Whether each variable that the run set now has its value from before or after that run."""
    now = ((os.environ.get(name), *change) for name, change in changes.variables.items())
    return all(_digest(value) == old or value == new for value, old, new in now)


def apply(changes: Changes) -> None:
    for name, (_, value) in changes.variables.items():
        _set_variable(name, value)
    ambient.set_switches(changes.switches)
    for name, (old, *new) in changes.generators.items():
        if random_state.position_of(name).digest.hex() == old:
            random_state.move(name, Position(*new))
