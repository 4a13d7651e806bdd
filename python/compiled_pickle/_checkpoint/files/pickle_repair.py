"""Finds the names to repair in a scanned pickle, and rewrites just those strings."""

import pickle
import struct
from collections.abc import Iterator
from typing import Any

from ..._core import plain_key
from ..._torch.names import ORIGINAL
from ..._torch.state_dicts import METADATA
from ..compilation import KEY
from . import names, pickled_models
from .pickle_scan import Item, Scan
from .streams import Edit

WHOLE_MODEL = (
    "it holds a whole compiled model, whose parameters keep the prefix, so the names beside it "
    "must keep it too; load it, and save compiled_pickle.state_dict(model)"
)
_OPTIMIZER_LISTS = ("params", "param_names")  # in its param_groups


def _marked_texts(items: list[Item]) -> list[Item]:
    return [item for item in items if item.kind == "text" and item.is_marked]


def _keys(item: Item) -> list[Item]:
    return [key for key, _ in item.pairs if key.kind == "text"]


def _holds_object(value: Item) -> bool:
    """Whether the value is a tensor or array, or a dict of them such as an optimizer's state."""
    return value.kind == "call" or any(inner.kind == "call" for inner in value.last_values(100))


def _names_of_objects(item: Item) -> Iterator[Item]:
    """Yield the marked texts in a container that are names by their place in it."""
    if len(item.parts) == 2 and pickled_models.is_tensor(item.parts[1]):
        yield from _marked_texts(item.parts[:1])  # a pair, as named_parameters() yields it
    for key, value in item.pairs:
        if key.is_marked and _holds_object(value):
            yield from _marked_texts([key, *key.parts])
        elif value.is_marked and key.kind == "text" and key.value in _OPTIMIZER_LISTS:
            yield from _marked_texts(value.parts)
    if item.state and item.state.get(METADATA):  # a state dict, which may hold any extra state
        yield from _marked_texts(_keys(item))


def _certain_names(scan: Scan, is_checkpoint: bool) -> set[str]:
    """Return the strings that are certainly names: the keys of tensors, and their like. In a
    checkpoint without any tensor, every key that looks like a name is taken for one."""
    found = {text.value for item in scan.items for text in _names_of_objects(item)}
    trusts_looks = is_checkpoint and not scan.has_storages
    for item in scan.items:
        keys = [key.value for key in _marked_texts(_keys(item)) if key.value not in found]
        if keys and (trusts_looks or any(k.value in found for k in _marked_texts(_keys(item)))):
            found.update(filter(names.looks_like_name, keys))
        else:
            found.update([key for key in keys if names.extends(key, found)])
    return found


class PickleNames:
    """Every use of a name in a pickle: as a key, in a list or set, or as a value."""

    def __init__(self, scan: Scan, beside: frozenset[str], *, is_checkpoint: bool) -> None:
        self._scan = scan
        self._metadata: set[Item] = set()
        self._paths: dict[Item, str] = {}  # the keys of state dicts' metadata
        self._namesakes: set[str] = set()  # keys with a real child's name in them
        self._encoded: set[Item] = set()  # protocol 2 stores bytes as a text
        for item in scan.items:
            if item.state and (metadata := item.state.get(METADATA)):
                self._read_metadata(item, metadata)
            elif item.callee == "_codecs.encode":
                self._encoded.update(_marked_texts(item.arguments[:1]))

        self._uses = [use for use in self._all_uses() if ORIGINAL in use.value]
        modules = (path.value for path in self._paths)
        self.renamer = names.Renamer(_certain_names(scan, is_checkpoint), beside, modules)
        self._names = self.renamer.renames(
            use.value for use in self._uses if use.value not in self._namesakes
        )
        # Module paths follow from the keys, and are listed only if there is nothing else to say.
        self.renames = self._names or {path.value: name for path, name in self._paths.items()}
        self.model_names = pickled_models.model_names(scan)

    def _read_metadata(self, state: Item, metadata: Item) -> None:
        if any(local.get(KEY) for _, local in metadata.pairs):  # our state_dict() wrote it
            self._namesakes.update(
                k.value for k in _marked_texts(_keys(state)) if plain_key(k.value) != k.value
            )
        elif metadata not in self._metadata:
            for path in _marked_texts(_keys(metadata)):
                if (name := plain_key(path.value, of_module=True)) != path.value:
                    self._paths[path] = name
        self._metadata.add(metadata)

    def _all_uses(self) -> Iterator[Item]:
        for item in self._scan.items:
            if item.kind != "text" and item not in self._metadata:
                members = [member for pair in item.pairs for member in pair]
                members += [*item.parts, item.state] if item.state else item.parts
                yield from (text for text in _marked_texts(members) if text not in self._encoded)

    @property
    def has_weights(self) -> bool:
        return not self._names or any(
            key.value in self._names and pickled_models.is_tensor(value)
            for item in self._scan.items
            for key, value in item.pairs
            if key.kind == "text" and key.is_marked
        )

    def _new_texts(self) -> dict[Item, str]:
        """Return the new text for each use that changes."""
        edits = {use: self._names[use.value] for use in self._uses if use.value in self._names}
        for item in self._scan.items:  # named_modules() also lists the original itself
            if item.kind == "list" and any(part in edits for part in item.parts):
                edits.update(
                    {part: "" for part in _marked_texts(item.parts) if part.value == ORIGINAL}
                )
        return edits | self._paths

    def edits(self) -> list[Edit]:
        """Return the edits to the pickle's bytes, in order.

        A memoized string may be fetched again for a use that must not change, so that fetch becomes
        a literal. Frames are optional and would have the wrong length, so they are removed.
        """
        new = self._new_texts()
        edits = dict.fromkeys(self._scan.frames(), b"")
        for text in _marked_texts(self._scan.items):
            if text in new or text.source in new:
                pushed = new.get(text.source, text.value) if text.source else text.value
                if (wanted := new.get(text, text.value)) != pushed:
                    edits[text.span] = _literal(wanted)
        return sorted((*span, replacement) for span, replacement in edits.items())

    def _name_in_bytes(self) -> str | None:
        """Say which name is also in bytes, such as a nested pickle or an array of strings, if
        any."""
        blobs = [text.value.encode("latin-1", "replace") for text in self._encoded]
        blobs += [i.value for i in self._scan.items if isinstance(i.value, bytes | bytearray)]
        for encoding in ("utf-8", "utf-32-le"):
            for blob in (blob for blob in blobs if ORIGINAL.encode(encoding) in blob):
                for name in self._names:
                    if name.encode(encoding, "surrogatepass") in blob:
                        return f"it also holds {name!r} in bytes or an array, which are not edited"
        return None

    def _tuple_collision(self, mapping: Item) -> str | None:
        """Say which two tuple keys, such as (NAME, "exp_avg"), would become one, if any."""
        keys: set[tuple[Any, ...]] = {
            tuple(_comparable(part) for part in key.parts)
            for key, _ in mapping.pairs
            if key.kind == "tuple"
        }
        renames = {repr(k): repr(tuple(self._names.get(part, part) for part in k)) for k in keys}
        return names.collision(sorted(renames), renames)

    def obstacle(self) -> str | None:
        """Say why the names cannot all change together, if they cannot."""
        if not self.renames:
            return None
        if self.model_names is not None:
            return WHOLE_MODEL
        if self._namesakes:
            return (
                f"its model has a real child named {ORIGINAL}, which cannot be told from the "
                f"prefix in {next(iter(self.renames))!r}"
            )
        for item in self._scan.items:
            if item not in self._metadata and any(key.is_marked for key, _ in item.pairs):
                keys = (key.value for key in _keys(item))
                if found := names.collision(keys, self._names) or self._tuple_collision(item):
                    return found
        texts = (use.value for use in self._uses)
        return (
            names.disguised_name(texts, self._names)
            or names.ambiguous_pattern(self._names)
            or self._name_in_bytes()
        )


def _comparable(part: Item) -> object:
    """Return what tells a part of a key from others, in a form that can be hashed and printed."""
    if part.kind not in ("text", "atom"):
        return hash(part)
    is_unwieldy = isinstance(part.value, int) and part.value.bit_length() > 64
    return None if is_unwieldy or isinstance(part.value, bytearray) else part.value


def _literal(text: str) -> bytes:
    encoded = text.encode("utf-8", "surrogatepass")
    return pickle.BINUNICODE + struct.pack("<I", len(encoded)) + encoded
