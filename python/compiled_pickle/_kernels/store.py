"""The graphs that this process knows of."""

import dataclasses
import weakref
from collections.abc import Iterable
from typing import Any

from .._core import Record
from .bundle import Stored
from .inductor.notes import Graph, Note


@dataclasses.dataclass
class Kernels:
    """What a record knows of its kernels."""

    is_kept: bool = False
    skips_tracing: bool = False  # its pickles carry its frames too
    signatures: dict[str, None] = dataclasses.field(default_factory=dict)
    #: The graphs compiled for the record. Being held here, they outlive `torch.compiler.reset()`.
    own: dict[Graph, None] = dataclasses.field(default_factory=dict)
    loaded: list[Stored] = dataclasses.field(default_factory=list)
    foreign: list[bytes] = dataclasses.field(default_factory=list)  # payloads of other hosts
    #: The loaded graphs that came in `foreign`. They are saved again only as part of it.
    borrowed: set[Stored] = dataclasses.field(default_factory=set)
    replay: Any = None  # the frames that run without tracing
    frames_fault: str = ""  # why frames that were loaded cannot be used
    is_loaded: bool = False  # it was given payloads, whether or not they fit this host
    thread_fault: str = ""  # why the loaded graphs do not serve the latest compilation
    tracing_warning: str = ""  # what to say of the compilation under way, if it yields a graph
    has_warned_of_tracing: bool = False
    has_warned_of_eager: bool = False


#: The signature of each graph that Dynamo still holds.
compiled: weakref.WeakKeyDictionary[Note, str] = weakref.WeakKeyDictionary()
#: Loaded graphs by signature, for code that is compiled under another record than the one that
#: brought them.
carried: dict[str, list[Stored]] = {}
#: By signature, the records that brought frames for a function which a pickle only names.
carried_frames: dict[str, Record] = {}

#: Digests of the compilers that passed Inductor's probe on this very kind of host.
proven_compilers: set[str] = set()


def carry(signature: str, graphs: Iterable[Stored]) -> None:
    carried[signature] = list(dict.fromkeys([*carried.get(signature, ()), *graphs]))


def kernels_of(record: Record) -> Kernels:
    if record.kernels is None:
        record.kernels = Kernels()
    return record.kernels


def add(record: Record, signature: str, note: Note) -> None:
    """Remember a new graph. A record that is not kept forgets those that Dynamo has dropped."""
    kernels = kernels_of(record)
    if not kernels.is_kept and kernels.own:
        held = {each.graph for each in list(compiled)}
        kernels.own = {graph: None for graph in kernels.own if graph in held}
    kernels.signatures[signature] = None
    kernels.own[note.graph] = None
    note.graph.is_kept = kernels.is_kept
    compiled[note] = signature


def graphs_of(kernels: Kernels) -> list[Graph]:
    """Return a record's own graphs, and adopt those compiled for others of its architecture."""
    for note, signature in list(compiled.items()):
        if signature in kernels.signatures:
            kernels.own[note.graph] = None
    return list(kernels.own)
