"""The frames that Dynamo has compiled in this process."""

import weakref
from types import CodeType

from ..._core import Record
from ..._torch.inductor.notes import Graph
from . import code
from .payload import Frame

#: In place of a digest, for the frame that does nothing but call what was compiled.
INLINE = "inline"

frames: weakref.WeakKeyDictionary[Graph, Frame] = weakref.WeakKeyDictionary()
#: Digests of the code after a graph break in which Dynamo found nothing to compile.
left_eager: set[str] = set()
#: The digest that loaded code had when it was stored, before its globals were renamed.
aliases: weakref.WeakKeyDictionary[CodeType, str] = weakref.WeakKeyDictionary()


def digest(traced: CodeType) -> str:
    return aliases.get(traced) or code.digest(traced).hex()


def arguments_of(record: Record) -> str:
    """A frame serves only what is compiled with the same arguments."""
    arguments = record.arguments
    options = sorted(arguments.pop("options", {}).items())
    return ascii((sorted(arguments.items()), options))
