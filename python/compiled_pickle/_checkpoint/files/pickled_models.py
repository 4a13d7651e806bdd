"""Finds tensors, and compiled models that were pickled whole, in a scanned pickle."""

from collections.abc import Iterator

from ..._torch.names import MEMBER_TABLES, ORIGINAL, STOCK_WRAPPER
from .pickle_scan import Item, Scan, paths

_WRAPPER = "compiled_pickle._core._module"


def is_tensor(item: Item) -> bool:
    """Whether the item calls one of torch's `_rebuild_*` functions, as every tensor does."""
    name = item.callee or ""
    return name.startswith("torch.") and "_rebuild_" in name


def _originals(scan: Scan) -> Iterator[Item]:
    for item in scan.items:
        if item.callee == _WRAPPER:
            yield from item.arguments[1:2] or (item.state.parts[:1] if item.state else [])
        elif item.callee == STOCK_WRAPPER and item.arguments:
            yield item.arguments[0]
        elif (child := item.get(ORIGINAL)) and child.kind == "call" and not is_tensor(child):
            yield child  # of a wrapper that was pickled by its state, or a real child of that name


def model_names(scan: Scan) -> frozenset[str] | None:
    """Return the names of the tensors within the pickle's wrappers, or None if it has none."""
    originals = list(dict.fromkeys(_originals(scan)))
    if not originals:
        return None
    members = paths(originals, lambda item: not is_tensor(item), MEMBER_TABLES.__contains__)
    return frozenset(spell() for item, spell in members if is_tensor(item))
