"""Writes the path to a part of a value, and the error for a part with no fingerprint."""

import enum
import reprlib
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from .. import _core
from .._torch.parts import innermost
from .origins import Origin, module_origin

_MAX_STEPS_SHOWN = 40


class Step(enum.IntEnum):
    """How one step of a path is written."""

    HIDDEN = _core.STEP_HIDDEN
    ATTRIBUTE = _core.STEP_ATTRIBUTE
    INDEX = _core.STEP_INDEX
    KEY = _core.STEP_KEY
    GLOBAL = _core.STEP_GLOBAL
    CLOSURE = _core.STEP_CLOSURE
    IMPORTED = _core.STEP_IMPORTED
    ARGUMENT = _core.STEP_ARGUMENT


_FORMS: dict[int, str] = {
    Step.HIDDEN: "",
    Step.ATTRIBUTE: ".{0}",
    Step.INDEX: "[{0}]",
    Step.KEY: "[{0}]",
    Step.GLOBAL: ".__globals__[{0!r}]",
    Step.CLOSURE: ".__closure__[{0!r}]",
    Step.IMPORTED: "{0}",
    Step.ARGUMENT: ".compile_args[{0!r}]",
}


def step_text(step: int, name: object) -> str:
    """Format one step of a path. The `name` of a key must already be text."""
    return _FORMS[step].format(name)


def join(root: str, steps: list[str]) -> str:
    """Join steps into a path. A step that names an imported module's attribute starts it anew."""
    path = [root]
    for text in filter(None, steps):
        path = [*path, text] if text[0] in ".[" else [text]
        if len(path) > _MAX_STEPS_SHOWN:
            path[_MAX_STEPS_SHOWN // 2 : _MAX_STEPS_SHOWN // 2 + 2] = ["..."]
    return "".join(path)


class Together(NamedTuple):
    """A function and its arguments as one value, so that the weights which they share count. Paths
    begin with the function's name, or with "arguments", as if each stood alone."""

    function: Any
    arguments: dict[str, Any]


def root_name(value: Any) -> str:
    value = innermost(value.function if type(value) is Together else value)
    if not isinstance(value, FunctionType | MethodType | type):
        return type(value).__name__
    name = str(getattr(value, "__qualname__", type(value).__name__))
    if "<locals>" in name or module_origin(value.__module__) == Origin.MAIN:
        return name.rpartition("<locals>.")[2]
    return f"{value.__module__}.{name}" if value.__module__ else name


def _advice(holders: list[Any]) -> str:
    for holder in reversed(holders):
        if not isinstance(holder, type) and module_origin(type(holder).__module__) <= Origin.USER:
            return f"give {type(holder).__name__} a __fingerprint__ method"
    return (
        "create it inside the function, or name the state that counts with "
        f"compiled_pickle.register({type(holders[-1]).__name__}, fn)"
    )


def failure(root: Any, steps: list[tuple[int, Any, Any]], cause: Exception) -> Exception:
    """Return the error for a part. `steps` has each step's kind, name and object, from the root."""
    texts = [step_text(s, reprlib.repr(name) if s == Step.KEY else name) for s, name, _ in steps]
    texts = list(filter(None, texts))
    if type(root) is Together and texts:
        texts[0] = "arguments" if texts[0] == "[1]" else texts[0].replace("[0]", "")
    holders = [root, *(reached for _, _, reached in steps)]
    kind = type(holders[-1])
    kind_name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    error = _core.FingerprintError(
        f"cannot fingerprint {join(root_name(root), texts)} ({kind_name}): {cause}; "
        f"{_advice(holders)}"
    )
    error.__cause__ = cause
    return error
