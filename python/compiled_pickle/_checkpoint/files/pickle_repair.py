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

WHOLE_MODEL = (
    "it holds a whole compiled model, whose parameters keep the prefix, so the names beside it "
    "must keep it too; load it, and save compiled_pickle.state_dict(model)"
)


def _texts(items: list[Item]) -> list[Item]:
    return [item for item in items if item.kind == "text"]


def _keys(item: Item) -> list[Item]:
    return [key for key, _ in item.pairs if key.kind == "text"]


def _holds_object(value: Item) -> bool:
    """A tensor or array, or an optimizer's state for one."""
    return value.kind == "call" or any(inner.kind == "call" for _, inner in value.pairs[:100])


def _certain_names(scan: Scan) -> Iterator[str]:
    lists = set()
    for item in scan.items:
        if any(_holds_object(value) for _, value in item.pairs):
            yield from (key.value for key in _keys(item))
        if item.pairs:
            lists.add(item.get("param_names"))  # an optimizer's, torch 2.6 and later
    for listed in filter(None, lists):
        yield from (text.value for text in _texts(listed.parts))


class PickleNames:
    """Every use of a name in a pickle: as a key, in a list or set, or as a value."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._metadata: set[Item] = set()
        self._paths: dict[Item, str] = {}  # the keys of state dicts' metadata
        self._namesakes: set[str] = set()  # keys with a real child's name in them
        self._encoded: set[Item] = set()  # protocol 2 stores bytes as a text
        for item in scan.items:
            if item.state and (metadata := item.state.get(METADATA)):
                self._read_metadata(item, metadata)
            elif item.callee == "_codecs.encode":
                self._encoded.update(_texts(item.arguments[:1]))

        self._uses = [use for use in self._all_uses() if ORIGINAL in use.value]
        self._names = names.Renamer(_certain_names(scan)).renames(
            use.value for use in self._uses if use.value not in self._namesakes
        )
        # Module paths follow from the keys, and are listed only if there is nothing else to say.
        self.renames = self._names or {path.value: name for path, name in self._paths.items()}
        self.model_names = pickled_models.model_names(scan)

    def _read_metadata(self, state: Item, metadata: Item) -> None:
        if any(local.get(KEY) for _, local in metadata.pairs):  # our state_dict() wrote it
            self._namesakes.update(k.value for k in _keys(state) if plain_key(k.value) != k.value)
        elif metadata not in self._metadata:
            for path in _keys(metadata):
                if (name := plain_key(path.value, of_module=True)) != path.value:
                    self._paths[path] = name
        self._metadata.add(metadata)

    def _all_uses(self) -> Iterator[Item]:
        for item in self._scan.items:
            if item.kind != "text" and item not in self._metadata:
                members = [member for pair in item.pairs for member in pair]
                members += [*item.parts, item.state] if item.state else item.parts
                yield from (text for text in _texts(members) if text not in self._encoded)

    @property
    def has_weights(self) -> bool:
        return not self._names or any(
            key.kind == "text" and key.value in self._names and pickled_models.is_tensor(value)
            for item in self._scan.items
            for key, value in item.pairs
        )

    def edits(self) -> dict[Item, str]:
        """Return the new text for each use that changes."""
        edits = {use: self._names[use.value] for use in self._uses if use.value in self._names}
        for item in self._scan.items:  # named_modules() also lists the original itself
            if item.kind == "list" and any(part in edits for part in item.parts):
                edits.update({part: "" for part in _texts(item.parts) if part.value == ORIGINAL})
        return edits | self._paths

    def _name_in_bytes(self) -> str | None:
        """Such as a pickle within the pickle, or a NumPy array of strings."""
        blobs = [text.value.encode("latin-1", "replace") for text in self._encoded]
        blobs += [i.value for i in self._scan.items if isinstance(i.value, bytes | bytearray)]
        for encoding in ("utf-8", "utf-32-le"):
            for blob in (blob for blob in blobs if ORIGINAL.encode(encoding) in blob):
                for name in self._names:
                    if name.encode(encoding, "surrogatepass") in blob:
                        return f"it also holds {name!r} in bytes or an array, which are not edited"
        return None

    def _tuple_collision(self, mapping: Item) -> str | None:
        """For keys such as (NAME, "exp_avg")."""
        keys: set[tuple[Any, ...]] = {
            tuple(part.value if part.kind in ("text", "atom") else id(part) for part in key.parts)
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
            if item.pairs and item not in self._metadata:
                keys = (key.value for key in _keys(item))
                if found := names.collision(keys, self._names) or self._tuple_collision(item):
                    return found
        texts = (use.value for use in self._uses)
        return (
            names.disguise(texts, self._names)
            or names.ambiguity(self._names)
            or self._name_in_bytes()
        )


def _literal(text: str) -> bytes:
    encoded = text.encode("utf-8", "surrogatepass")
    return pickle.BINUNICODE + struct.pack("<I", len(encoded)) + encoded


def rewritten(data: Any, scan: Scan, renames: dict[Item, str]) -> bytes:
    """A string may be stored once and fetched again as a value, which must not change with it.
    Frames are optional and would have the wrong length, so they go."""
    edits = dict.fromkeys(scan.frames, b"")
    for item in scan.items:
        if item.kind == "text":
            pushed = renames.get(item.source, item.value) if item.source else item.value
            if (wanted := renames.get(item, item.value)) != pushed:
                edits[item.span] = _literal(wanted)
    pieces, at = [], scan.start
    for (start, end), replacement in sorted(edits.items()):
        pieces += [data[at:start], replacement]
        at = end
    return b"".join([*pieces, data[at : scan.end]])
