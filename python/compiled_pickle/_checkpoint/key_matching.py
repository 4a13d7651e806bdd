"""Matches the keys of a state dict with those of the same model uncompiled."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._core import plain_key
from .._torch import parts
from .._torch.state_dicts import METADATA

_PARALLEL = "module."  # what DistributedDataParallel and DataParallel put before every key


def renamed(state: Mapping[str, Any], names: Mapping[str, str]) -> "OrderedDict[str, Any]":
    result: OrderedDict[str, Any] = OrderedDict()
    for key, value in state.items():
        name = names.get(key, key)
        if name in result:
            other = next(other for other in state if names.get(other, other) == name)
            raise ValueError(f"the keys {other!r} and {key!r} would both become {name!r}")
        result[name] = value
    return result


def plain_metadata(metadata: Mapping[str, Any], wrapped: set[str] | None) -> dict[str, Any]:
    """Return metadata under plain paths, where an original's entry replaces its wrapper's."""
    return {plain_key(path, wrapped, of_module=True): local for path, local in metadata.items()}


def _match_namesakes(keys: Iterable[str], plain: Iterable[str]) -> dict[str, str]:
    """Match keys for a model with a real child named `_orig_mod`, where that segment is ambiguous.
    Keys that differ only in it are paired in order of length."""
    groups: dict[str, tuple[list[str], list[str]]] = {}
    for side, names in enumerate((keys, plain)):
        for name in sorted(names, key=len):
            groups.setdefault(plain_key(name), ([], []))[side].append(name)
    return {
        key: name
        for found, wanted in groups.values()
        if len(found) == len(wanted)
        for key, name in zip(found, wanted, strict=True)
    }


def _parallel_change(model: Any, keys: Iterable[str]) -> Callable[[str], str]:
    """Return a function that adds or removes the prefix "module.", if every key needs that."""
    import torch

    root = parts.innermost(model)
    prefixed = {key.startswith(_PARALLEL) for key in keys}
    parallel = torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel
    if prefixed == {False} and isinstance(root, parallel):
        return lambda key: (_PARALLEL + key).removesuffix(".")
    if prefixed == {True} and not hasattr(root, _PARALLEL[:-1]):
        return lambda key: f"{key}.".removeprefix(_PARALLEL).removesuffix(".")
    return lambda key: key


def for_model(model: Any, state: Mapping[str, Any], own_keys: Iterable[str] | None) -> Any:
    """Return `state` under the keys of the uncompiled model. `own_keys` lists those if the model
    has a real child named `_orig_mod`, and is otherwise None."""
    if own_keys is None:
        names = {key: plain_key(key) for key in state if isinstance(key, str)}
    else:
        matched = _match_namesakes(state, own_keys)
        names = {key: matched.get(key, key) for key in state}
    change = _parallel_change(model, names.values())
    plain = renamed(state, {key: change(name) for key, name in names.items()})
    if (metadata := getattr(state, METADATA, None)) is not None:
        kept = plain_metadata(metadata, None) if own_keys is None else metadata
        moved: dict[str, Any] = {}
        for path, local in kept.items():
            moved[change(path)] = {**moved.get(change(path), {}), **local}
        setattr(plain, METADATA, moved)
    return plain
