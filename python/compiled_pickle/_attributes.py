"""Reads the attributes of an object without running any of its code."""

from collections.abc import Iterable
from types import MemberDescriptorType
from typing import Any


def dict_of(instance: object) -> dict[str, Any]:
    """The instance's own __dict__, or an empty one, without running any __getattr__."""
    try:
        return object.__getattribute__(instance, "__dict__")
    except (AttributeError, TypeError):
        return {}


def slots_of(instance: object, classes: Iterable[type]) -> dict[str, Any]:
    """The values that are set in the slots which these classes declare."""
    found = {}
    for base in classes:
        for name, slot in vars(base).items() if vars(base).get("__slots__") else ():
            if type(slot) is MemberDescriptorType:
                try:
                    found[name] = slot.__get__(instance)
                except AttributeError:
                    continue
    return found


def attributes_of(instance: object) -> dict[str, Any]:
    """Everything in an instance's __dict__ and slots."""
    return {**dict_of(instance), **slots_of(instance, type(instance).__mro__)}


def restore(attributes: dict[str, Any], before: dict[str, Any]) -> None:
    """Undo what a __getstate__ did to the object's own __dict__, if anything."""
    if list(attributes) != list(before) or any(attributes[k] is not before[k] for k in before):
        attributes.clear()
        attributes.update(before)


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")
