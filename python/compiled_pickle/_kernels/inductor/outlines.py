"""Reads the fields of a pickled cache entry, without importing, calling or allocating on a device
anything that it names."""

import io
import pickle
from typing import Any


class Outline:
    """Stands for any object or function in the pickle."""

    fields: dict[str, Any]

    def _ignore(self, *args: Any, **kwargs: Any) -> None:
        pass

    __init__ = __setitem__ = append = _ignore

    def __call__(self, *args: Any, **kwargs: Any) -> "Outline":
        return Outline()


def outlines_in(content: bytes) -> list[Outline]:
    """Return each object that has attributes, inner first. Its class has the real one's name."""
    found: list[Outline] = []

    def note(outline: Outline, state: Any) -> None:
        outline.fields = state if isinstance(state, dict) else {}
        found.append(outline)

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> type:
            return type(name, (Outline,), {"__setstate__": note})

    Reader(io.BytesIO(content)).load()
    return found


def shape_guards(content: bytes) -> object:
    """Return what tells entries of one key apart: the sizes that each is valid for."""
    try:
        return tuple(
            str(o.fields["guards_expr"]) for o in outlines_in(content) if "guards_expr" in o.fields
        )
    except Exception:  # pickle raises whatever a stand-in or a malformed stream leads to
        return content
