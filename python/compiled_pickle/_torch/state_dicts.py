"""Finds the wrappers in a model, and the keys that their members have."""

from collections.abc import Iterator
from typing import Any

from . import recognition
from .names import CHILDREN, MEMBER_TABLES, ORIGINAL

METADATA = "_metadata"  # an attribute of a state dict: each module's version, by its path

#: The children of activation checkpointing and of FSDP, whose hooks take them out of keys.
_NOT_IN_KEYS = ("_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def is_wrapper(module: object) -> bool:
    """Whether it is a module wrapper, even one whose class `fully_shard` has replaced."""
    return isinstance(module, tuple(recognition.wrapper_types))


def children_of(module: Any) -> dict[str, Any]:
    return {name: child for name, child in vars(module)[CHILDREN].items() if child is not None}


def walk(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every module with the prefix of its keys, once for each place that it has."""
    yield prefix, module
    for name, child in children_of(module).items():
        yield from walk(child, f"{prefix}{name}.")


def originals(model: Any, prefix: str = "") -> set[str] | None:
    """Return the paths of the wrappers' originals, for `plain_key`.

    They matter only if a real child is also named `_orig_mod`. Otherwise return None, for which
    `plain_key` drops every such segment, even where a hook has shortened the path to it.
    """
    wrapped, has_namesake = set(), False
    for path, module in walk(model, prefix):
        if ORIGINAL in vars(module)[CHILDREN]:
            if is_wrapper(module):
                wrapped.add(path + ORIGINAL)
            else:
                has_namesake = True
    return wrapped if has_namesake else None


def is_own_member(wrapper: Any, name: str) -> bool:
    return name != ORIGINAL and any(name in vars(wrapper)[table] for table in MEMBER_TABLES)


def wrapped_name(model: Any, name: str) -> str:
    """Return the name that a plain key has among the model's own named parameters."""
    segments, module = [], model
    for segment in name.split("."):
        while is_wrapper(module) and segment != ORIGINAL and not is_own_member(module, segment):
            segments.append(ORIGINAL)
            module = vars(module)[CHILDREN][ORIGINAL]
        segments.append(segment)
        module = getattr(module, segment, None)
    return ".".join(segments)


def own_key(model: Any, key: str) -> str:
    """Return the key that the model's own state dict has for one that may lack some prefixes."""
    segments, module = [], model
    for segment in key.split("."):
        while module is not None and segment not in (children := vars(module)[CHILDREN]):
            if is_wrapper(module) and not is_own_member(module, segment):
                segments.append(ORIGINAL)
                module = children[ORIGINAL]
            else:
                module = next((children[name] for name in _NOT_IN_KEYS if name in children), None)
        segments.append(segment)
        module = None if module is None else children[segment]
    return ".".join(segments)
