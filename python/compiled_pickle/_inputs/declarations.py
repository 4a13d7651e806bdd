"""The `depends_on` decorator, which declares inputs that cannot be observed."""

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

#: Where a declaration is kept. It holds plain strings, so it unpickles without this package.
ATTRIBUTE = "_compiled_pickle_depends_on"

#: Whether anything in this process has been decorated.
is_in_use = False

_Decorated = TypeVar("_Decorated")
_Path = str | os.PathLike[str]


class Declared(NamedTuple):
    files: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()

    def __or__(self, other: "Declared") -> "Declared":
        return Declared(*(tuple(sorted({*a, *b})) for a, b in zip(self, other, strict=True)))


def declared_on(value: object) -> Declared:
    """Return what `depends_on` has declared on a value. This runs no `__getattr__`, and avoids
    `__dict__`, as reading that changes the pickle of a `functools.partial`."""
    try:
        return Declared(*object.__getattribute__(value, ATTRIBUTE))
    except (AttributeError, TypeError):
        return Declared()


def _names(argument: str, given: Any) -> tuple[str, ...]:
    is_one = isinstance(given, str | bytes | os.PathLike) or not isinstance(given, Iterable)
    names = []
    for each in [given] if is_one else given:
        name = os.fspath(each) if argument == "files" and isinstance(each, os.PathLike) else each
        if not isinstance(name, str):
            raise TypeError(
                f"depends_on({argument}=) takes a name or a list of names, not {each!r}"
            )
        if not name or "\0" in name:
            raise ValueError(f"depends_on({argument}=) was given {name!r}, which names nothing")
        names.append(name)
    return tuple(names)


def depends_on(
    *,
    files: _Path | Iterable[_Path] = (),
    env: str | Iterable[str] = (),
    packages: str | Iterable[str] = (),
) -> Callable[[_Decorated], _Decorated]:
    """Declare outside inputs that a cache cannot observe, such as what a subprocess reads.

    Decorate a transform, or any function or class that it uses. The decorator returns the same
    object. A cached result is computed again when one of these inputs has changed.

    Args:
        files: Files, folders with all that is in them, or glob patterns. They need not exist.
        env: Names of environment variables.
        packages: Installed packages, by the name that is imported or the one that pip knows.
    """
    declared = Declared(_names("files", files), _names("env", env), _names("packages", packages))

    def decorate(value: _Decorated) -> _Decorated:
        global is_in_use
        is_in_use = True
        target = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        try:
            setattr(target, ATTRIBUTE, tuple(declared_on(target) | declared))
        except (AttributeError, TypeError):
            raise TypeError(
                f"depends_on cannot decorate {value!r}; decorate a function that calls it"
            ) from None
        return value

    return decorate
