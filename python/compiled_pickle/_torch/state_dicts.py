"""Finds the wrappers in a model, and lets them load keys that lack `_orig_mod`."""

import contextvars
from collections.abc import Callable, Iterator
from typing import Any

from . import recognition
from .names import CHILDREN, MEMBER_TABLES, ORIGINAL

METADATA = "_metadata"  # an attribute of a state dict: each module's version, by its path

#: The children of activation checkpointing and of FSDP, whose hooks take them out of keys.
_UNNAMED = ("_checkpoint_wrapped_module", "_fsdp_wrapped_module")

#: True while a state dict with plain keys is being loaded.
loading_plain = contextvars.ContextVar("compiled_pickle.loading_plain", default=False)


def is_wrapper(module: object) -> bool:
    """Also true of one that cannot be pickled, as when `fully_shard` has given it a new class."""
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

    None unless a real child has the wrappers' name for theirs. Then every such segment goes, even
    where a hook has shortened the path to it, as activation checkpointing does.
    """
    wrapped, has_namesake = set(), False
    for path, module in walk(model, prefix):
        if ORIGINAL in vars(module)[CHILDREN]:
            if is_wrapper(module):
                wrapped.add(path + ORIGINAL)
            else:
                has_namesake = True
    return wrapped if has_namesake else None


def _is_own_member(wrapper: Any, name: str) -> bool:
    return name != ORIGINAL and any(name in vars(wrapper)[table] for table in MEMBER_TABLES)


def _pass_to_original(wrapper: Any, state: dict[str, Any], prefix: str) -> None:
    """Torch picks each child's keys only after its parent has seen them."""
    keys = [key for key in state if key.startswith(prefix)]
    moved = {
        f"{prefix}{ORIGINAL}.{key[len(prefix) :]}": state.pop(key)
        for key in keys
        if not _is_own_member(wrapper, key[len(prefix) :].partition(".")[0])
    }
    state.update(moved)


def wrapped_name(model: Any, name: str) -> str:
    """Return the name that a plain key has among the model's own named parameters."""
    segments, module = [], model
    for segment in name.split("."):
        while is_wrapper(module) and segment != ORIGINAL:
            if _is_own_member(module, segment):
                break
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
            if is_wrapper(module) and not _is_own_member(module, segment):
                segments.append(ORIGINAL)
                module = children[ORIGINAL]
            else:
                module = next((children[name] for name in _UNNAMED if name in children), None)
        segments.append(segment)
        module = None if module is None else children[segment]
    return ".".join(segments)


def load_own_keys(
    load: Callable[..., Any], /, self: Any, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
) -> Any:
    """Wrap the step of loading that each module does for itself."""
    if loading_plain.get() and is_wrapper(self):
        _pass_to_original(self, state_dict, prefix)
    return load(self, state_dict, prefix, *args, **kwargs)
