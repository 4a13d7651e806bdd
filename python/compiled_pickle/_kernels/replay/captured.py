"""The frames that Dynamo has compiled in this process."""

import pickle
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

from ..._core import Record
from ..._torch.inductor.notes import Graph
from . import UnsupportedError, code
from .payload import Frame

#: In place of a digest, for the frame that does nothing but call what was compiled.
INLINE = "inline"

#: Each with a function that returns its backward pass, until that has been added to its body.
_frames: weakref.WeakKeyDictionary[Graph, tuple[Frame, Callable[[], Any] | None]]
_frames = weakref.WeakKeyDictionary()
#: Digests of the code after a graph break in which Dynamo found nothing to compile.
left_eager: set[str] = set()
#: The digest that loaded code had when it was stored, before its globals were renamed.
aliases: weakref.WeakKeyDictionary[CodeType, str] = weakref.WeakKeyDictionary()


def add(graph: Graph, frame: Frame, backward: Callable[[], Any] | None) -> None:
    _frames[graph] = frame, None if frame.refusal else backward or type(None)


def frame_of(graph: Graph) -> Frame | None:
    """Return the frame as it can be stored now."""
    frame, backward = _frames.get(graph, (None, None))
    if frame is None:
        return None
    if backward is not None:
        try:
            frame = frame._replace(body=frame.body + pickle.dumps(backward()))
        except Exception as error:
            return frame._replace(refusal=refusal(error), body=b"")
        _frames[graph] = frame, None
    return frame._replace(eager_resumes=tuple(sorted(left_eager.intersection(frame.resumes))))


def refusal(error: Exception) -> str:
    is_known = isinstance(error, UnsupportedError)
    return str(error) if is_known else f"torch's internals were not recognised ({error!r})"


def digest(traced: CodeType) -> str:
    return aliases.get(traced) or code.digest(traced).hex()


def arguments_of(record: Record) -> str:
    """A frame serves only what is compiled with the same arguments."""
    arguments = record.arguments
    options = sorted(arguments.pop("options", {}).items())
    return ascii((sorted(arguments.items()), options))
