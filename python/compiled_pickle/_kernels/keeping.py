"""keep_kernels(), and what becomes of kernels on their way into and out of a pickle.

Stored pickles name `load_kernels`, `load_carrier` and `load_function`.
"""

import dataclasses
import functools
import pickle
import warnings
from importlib import import_module
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any, TypeVar

from .. import _core, _settings
from .._compiled import compiled_parts
from .._core import Record
from .._hooks import when_imported
from .._torch import graph_cache, inductor, parts
from .._torch.graph_cache import Graph
from .._torch.names import CARRIER
from .._torch.versions import allow_as
from . import bundle, folders
from .bundle import Stored
from .signatures import signature

T = TypeVar("T")


@dataclasses.dataclass
class _Kernels:
    """What a record knows of its kernels."""

    is_kept: bool = False
    signatures: dict[str, None] = dataclasses.field(default_factory=dict)
    loaded: list[Stored] = dataclasses.field(default_factory=list)
    foreign: list[bytes] = dataclasses.field(default_factory=list)  # for other hosts


#: Every graph that this process has compiled, by signature. No model is kept alive by it.
_compiled: dict[str, list[Graph]] = {}
#: Loaded graphs for code that is compiled under another record than the one that brought them.
_carried: dict[str, list[Stored]] = {}
_served: dict[Stored, Graph] = {}
_said: set[str] = set()


def _say_once(reason: str) -> None:
    if reason not in _said:
        _said.add(reason)
        warnings.warn(
            f"compiled_pickle: recompiling, not using loaded kernels: {reason}", stacklevel=3
        )


def _kernels_of(record: Record) -> _Kernels:
    if record.kernels is None:
        record.kernels = _Kernels()
    return record.kernels


def _serve(stored: Stored) -> Graph:
    if stored not in _served:
        folder = folders.private_folder()
        graph = Graph(*stored[:4], set(stored.artifacts), sizes=pickle.loads(stored.sizes))
        paths = {key: folders.unpack_library(folder, library) for key, library in stored.libraries}
        inductor.serve(graph, paths)
        _served[stored] = graph
    return _served[stored]


def _on_compile(record: Record, original: Any, graph: Graph) -> list[Graph]:
    kernels, name = _kernels_of(record), signature(record, original)
    kernels.signatures[name] = None
    _compiled.setdefault(name, []).append(graph)
    loaded = [*kernels.loaded, *_carried.get(name, ())]
    if not loaded or not _settings.current.load_kernels:
        return []
    if inductor.is_bound_to_threads(record.arguments):
        counts = sorted({stored.threads for stored in loaded})
        loaded = [stored for stored in loaded if stored.gpu or stored.threads == graph.threads]
        if not loaded:
            _say_once(
                f"they were built for {counts} threads, and torch uses {graph.threads} here; "
                "compile with options={'cpp.dynamic_threads': True} to serve any number"
            )
    try:
        return list(map(_serve, loaded))
    except (bundle.UnusableError, OSError) as error:
        _say_once(str(error))
        return []


def _stored(graph: Graph) -> Stored:
    return Stored(
        graph.frame,
        graph.has_grad,
        graph.threads,
        graph.gpu,
        tuple(sorted(graph.artifacts)),
        tuple(sorted(graph.libraries.items())),
        pickle.dumps(graph.sizes),
    )


# The layers of a model that were compiled one by one then share one copy in the pickle.
_pack = functools.lru_cache(maxsize=4)(bundle.pack)


def _reduce_kernels(record: Record) -> tuple[Any, ...] | None:
    kernels = _kernels_of(record)
    if not kernels.is_kept:
        return None
    own = [
        _stored(g) for name in kernels.signatures for g in _compiled.get(name, ()) if g.artifacts
    ]
    unique: dict[Any, Stored] = {}
    for stored in (*kernels.loaded, *own):
        unique.setdefault((stored.frame, stored.artifacts, stored.libraries), stored)
    payloads = [_pack(tuple(unique.values()))] if unique else []
    return load_kernels, (Record(record.kind, record.arguments), *payloads, *kernels.foreign)


def load_kernels(record: Record, *payloads: bytes) -> Record:
    """Nothing is written or run until the first call."""
    if record.kind != "compile" or not _settings.current.load_kernels:
        return record
    kernels, reasons = _kernels_of(record), []
    kernels.is_kept = True
    for payload in payloads:
        try:
            kernels.loaded += bundle.unpack(payload)
        except bundle.UnusableError as error:
            reasons.append(str(error))
            if not isinstance(error, bundle.DamagedError):
                kernels.foreign.append(payload)
    if reasons and not kernels.loaded:
        _say_once(reasons[0])
    return record


def _ignore_kernels(record: Record, *payloads: object) -> Record:
    """What weights_only=True calls in place of `load_kernels`."""
    return record


class _Carrier:
    """Takes along the kernels of a function that a pickle refers to only by name: a method that is
    decorated in its class, or a compiled function under a decorator."""

    def __init__(self, records: list[Record]) -> None:
        self.records = records

    def __reduce__(self) -> tuple[Any, ...]:
        names = [list(_kernels_of(record).signatures) for record in self.records]
        return load_carrier, (self.records, names)

    def __deepcopy__(self, memo: object) -> "_Carrier":
        return self


def load_carrier(records: list[Record], names: list[list[str]]) -> _Carrier:
    for record, signatures in zip(records, names, strict=True):
        kernels = _kernels_of(record)
        for name in signatures:
            kernels.signatures[name] = None
            _carried[name] = list(dict.fromkeys([*_carried.get(name, ()), *kernels.loaded]))
    return _Carrier(records)


def _ignore_carrier(*arguments: object) -> None:
    """What weights_only=True calls in place of `load_carrier`."""


def load_function(module: str, qualname: str, carrier: _Carrier) -> Any:
    function = attrgetter(qualname)(import_module(module))
    vars(function)[CARRIER] = carrier
    return function


def _reduce_carrying(function: FunctionType, by_reference: Any) -> Any:
    """For a function with a carrier among its attributes, which its name alone would lose."""
    try:
        named = attrgetter(function.__qualname__)(import_module(function.__module__))
    except (AttributeError, ImportError):
        return NotImplemented
    if named is not function or (by_reference is not None and not by_reference(function)):
        return NotImplemented
    return load_function, (function.__module__, function.__qualname__, vars(function)[CARRIER])


def _hidden_records(value: Any) -> list[Record]:
    """Those of the compiled functions that a pickle of `value` could name without holding."""
    if isinstance(value, FunctionType):
        is_decorator = parts.wraps_compiled(value) and not _core.recognise(value)
        functions = [value] if is_decorator else []
    else:
        functions = (
            [] if isinstance(value, MethodType) else list(parts.compiled_methods(value).values())
        )
    return [part.record for function in functions for part in compiled_parts(function)]


def keep_kernels(obj: T) -> T:
    """Make every later pickle of `obj` carry the kernels compiled for it by then. Returns `obj`.

    It may be called before or after `obj` has run. A process that loads the pickle starts on those
    kernels if they fit its host, and otherwise says why and compiles its own.

    Raises:
        ValueError: Nothing in `obj` is compiled.
    """
    found = list(compiled_parts(obj))
    if not found:
        raise ValueError(f"this {type(obj).__name__} is not compiled, so it has no kernels to keep")
    if not graph_cache.is_supported():
        version = ".".join(map(str, graph_cache.FIRST_VERSION))
        warnings.warn(f"kernels are not kept: that needs torch {version} or later", stacklevel=2)
        return obj
    for part in found:
        kernels = _kernels_of(part.record)
        kernels.is_kept = True
        kernels.signatures[signature(part.record, part.original)] = None
    for _, value in parts.reached_from(obj):
        if records := _hidden_records(value):
            vars(value)[CARRIER] = _Carrier(records)
    return obj


def install() -> None:
    _core.bind(reduce_kernels=_reduce_kernels, reduce_carrying=_reduce_carrying)
    inductor.watch(_on_compile)
    stand_ins: dict[str, Any] = {
        bundle.LOADER: _ignore_kernels,
        f"{__name__}.load_carrier": _ignore_carrier,
    }
    when_imported("torch", "ignoring kernels under weights_only", lambda _: allow_as(stand_ins))
