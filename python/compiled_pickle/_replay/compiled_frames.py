"""The frames that Dynamo has compiled in this process."""

import pickle
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

from .._core import Record
from .._kernels.inductor.notes import Graph
from . import UnsupportedError, code
from .payload import Frame

#: In place of a digest, for the frame that does nothing but call what was compiled.
INLINE = "inline"

#: Digests of the code after a graph break in which Dynamo found nothing to compile.
left_eager: set[str] = set()
#: The digest that loaded code had when it was stored, before its globals were renamed.
aliases: weakref.WeakKeyDictionary[CodeType, str] = weakref.WeakKeyDictionary()


def with_backward(frame: Frame, backward: Callable[[], Any] | None, _: Graph) -> Frame:
    """Complete a frame with its backward pass, or refuse it if that cannot be stored yet."""
    try:
        return frame._replace(body=frame.body + pickle.dumps(backward() if backward else None))
    except Exception as error:
        return refused(frame, error)


def frame_of(graph: Graph) -> Frame | None:
    """Return the frame as it can be stored now. A refusal may not last, as the backward pass may
    yet run."""
    if (frame := graph.stored_frame) is None:
        return None
    if callable(frame) and not (frame := frame(graph)).refusal:
        graph.stored_frame = frame
    return frame._replace(eager_resumes=tuple(sorted(left_eager.intersection(frame.resumes))))


def refused(frame: Frame, error: Exception) -> Frame:
    """Return the frame with the reason that it cannot be stored, in place of its body."""
    is_known = isinstance(error, UnsupportedError)
    reason = str(error) if is_known else f"torch's internals were not recognised ({error!r})"
    return frame._replace(refusal=reason, body=b"")


def digest(traced: CodeType) -> str:
    return aliases.get(traced) or code.digest(traced).hex()


def arguments_of(record: Record) -> str:
    """Return a record's arguments as text. A frame serves only a record with the same text."""
    arguments = record.arguments
    options = sorted(arguments.pop("options", {}).items())
    return ascii((sorted(arguments.items()), options))
