"""Pickles a job as the pool would, but without the memory of its tensors and arrays.

A packed job is three pickles with one memo: what all jobs have in common, this job's own part, and
the kernels that the parent has built. Nothing but a worker of the same pool can load it.
"""

import copy
import dataclasses
import functools
import io
import sys
import warnings
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import dill
from multiprocess.reduction import ForkingPickler

from .. import _core, _settings
from .._kernels import keeping
from .._kernels.store import kernels_of
from .._torch import storages
from . import buffers, transfers
from .inheritance import Inheritance
from .spans import LARGE, Regions
from .transfers import Placement, Placer, Transport

#: Objects of these packages pickle to the same thing each time. Others' hooks run once for each
#: job, as they do without this package: a `__getstate__` may give each worker a seed or a handle.
_REPEATABLE = (sys.stdlib_module_names - {"multiprocessing"}) | {
    *("compiled_pickle", "datasets", "dill", "numpy", "pandas", "pyarrow"),
    *("tokenizers", "torch", "transformers"),
}
_HOOKS = {"__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs__", "__getnewargs_ex__"}
_ATOMS = frozenset([str, int, float, bool, type(None), tuple, list, dict, set])


class PackedJob(NamedTuple):
    pickles: tuple[bytes, ...]
    placements: list[Placement]
    #: Of the shared memory, if the program's own hooks have run. They may have written to a tensor
    #: since it was forked or stored, as a `__getstate__` does that merges an adapter's weights.
    checksum: int | None


@dataclasses.dataclass
class _Contents:
    """What the pickles so far refer to."""

    #: By identity, the number and the object of each storage, array and long `bytes`.
    left_out: dict[int, tuple[int, Any]] = dataclasses.field(default_factory=dict)
    #: What the worker finds by name, along with all that it leads to there.
    named: dict[int, Any] = dataclasses.field(default_factory=dict)
    records: dict[int, _core.Record] = dataclasses.field(default_factory=dict)
    classes: dict[int, type] = dataclasses.field(default_factory=dict)


def _package_of(value: Any) -> str:
    return str(getattr(value, "__module__", None)).partition(".")[0]


def _is_repeatable(value: Any) -> bool:
    """Whether a class or function is from a package of `_REPEATABLE`. So are those of Arrow's
    tables, whose class is in a module such as `_cython_3_1_0`."""
    package = _package_of(value)
    if type(value) is FunctionType:  # `functools.wraps` copies `__module__`
        package = str(value.__globals__.get("__name__")).partition(".")[0]
    return package in _REPEATABLE or package.startswith("_cython_")


def _has_own_hook(cls: type) -> bool:
    """Whether the program has defined a hook of a class, or patched one onto a library's."""
    hooks = [
        (base, vars(base)[name]) for base in cls.__mro__ for name in _HOOKS & vars(base).keys()
    ]
    return not all(
        _is_repeatable(base) and (type(hook) is not FunctionType or _is_repeatable(hook))
        for base, hook in hooks
    )


def _globals_only(function: FunctionType) -> FunctionType:
    """Return the function without its closure and defaults, which a pickle by value copies."""
    cells = tuple(CellType() for _ in function.__code__.co_freevars)
    return FunctionType(function.__code__, function.__globals__, closure=cells)


class _Pickler(ForkingPickler):
    def __init__(self) -> None:
        self.output = io.BytesIO()
        super().__init__(self.output)
        self.contents = _Contents()
        torch = sys.modules.get("torch")
        kinds = [torch.UntypedStorage, torch.storage.TypedStorage] if torch else []
        self._storage_classes = {id(kind) for kind in kinds if not self.has_own_reducer(kind)}
        ndarray = buffers.array_class()
        self._array_class = None if ndarray is None or self.has_own_reducer(ndarray) else ndarray

    def has_own_reducer(self, cls: type) -> bool:
        """Whether the program has registered a way to pickle a class."""
        found = dict.get(self.dispatch, cls) or self.dispatch_table.get(cls)
        return found is not None and not _is_repeatable(found)

    def _leave_out(self, identity: int, value: Any) -> int:
        left_out = self.contents.left_out
        return left_out.setdefault(identity, (len(left_out), value))[0]

    def persistent_id(self, value: Any) -> Any:
        cls = type(value)
        if type(cls) is type and cls in _ATOMS:
            return None
        contents = self.contents
        contents.classes[id(cls)] = cls
        if cls is self._array_class:
            is_small = value.base is None and value.nbytes < LARGE
            if not is_small and buffers.is_plain_array(value):
                return self._leave_out(id(value), value)
        elif cls is bytes:
            if len(value) >= LARGE:  # so that it is not copied into two pickles
                return self._leave_out(id(value), value)
        elif cls is FunctionType:
            if id(value) not in self.memo:
                is_named = dill._dill._locate_function(value, self)
                contents.named[id(value)] = value if is_named else _globals_only(value)
        elif cls is _core.Record:
            contents.records[id(value)] = value
        elif issubclass(cls, type):
            if id(value) not in self.memo and dill._dill._locate_function(value, self):
                contents.named[id(value)] = value
        elif issubclass(cls, ModuleType):
            contents.named[id(value)] = value
        elif (
            id(cls) in self._storage_classes and (storage := buffers.storage_of(value)) is not None
        ):
            number = self._leave_out(buffers.identity_of(storage), storage)
            return number if storage is value else (number, value.dtype)
        return None

    def save_global(self, value: Any, name: str | None = None) -> None:
        self.contents.named[id(value)] = value
        super().save_global(value, name)

    def pickle_of(self, value: object) -> bytes:
        self.output.seek(0)
        self.output.truncate()
        self.dump(value)
        return self.output.getvalue()

    def is_repeatable(self) -> bool:
        return not any(
            (self.has_own_reducer(cls) and cls is not functools.partial) or _has_own_hook(cls)
            for cls in self.contents.classes.values()
        )


class Packer:
    """Packs the jobs of one pool."""

    def __init__(self, common: object, placer: Placer) -> None:
        self._common, self._placer = common, placer
        self._repeated: tuple[bytes, dict[int, Any], _Contents] | None = None
        self._has_run_hooks = False

    def _pickle_common(self, pickler: _Pickler) -> bytes:
        """Pickle what all jobs share, or reuse that pickle if no hook could make it differ."""
        if self._repeated is None:
            first = pickler.pickle_of(self._common)
            if not pickler.is_repeatable():
                return first
            self._repeated = first, pickler.memo, pickler.contents
        first, memo, contents = self._repeated
        pickler.memo = dict(memo)
        pickler.contents = _Contents(*map(copy.copy, vars(contents).values()))
        return first

    def pack(self, own: object) -> PackedJob:
        pickler = _Pickler()
        pickles = [self._pickle_common(pickler), pickler.pickle_of(own)]
        contents = pickler.contents
        pickles.append(pickler.pickle_of(_built_kernels(list(contents.records.values()))))

        @functools.cache
        def reached() -> Regions:
            held = buffers.held_by(list(contents.named.values()))[1]
            return Regions(map(buffers.span_of, held))

        left_out = [value for _, value in contents.left_out.values()]
        found, placed = self._placer.place(
            [value for value in left_out if type(value) is not bytes],
            # pandas tracks which of its objects share an array, and a pickle loses that.
            keeps_views=all(_package_of(cls) != "pandas" for cls in contents.classes.values()),
            is_reached=lambda region: reached().overlap(region),
        )
        self._has_run_hooks = self._has_run_hooks or not pickler.is_repeatable()
        checksum = transfers.checksum(placed, found) if self._has_run_hooks else None
        rest = iter(placed)
        placements = [
            (int(Transport.AS_IT_IS), v) if type(v) is bytes else next(rest) for v in left_out
        ]
        return PackedJob(tuple(pickles), placements, checksum)


def _built_kernels(records: list[_core.Record]) -> list[tuple[_core.Record, list[bytes]]]:
    """Return the parent's kernels for each record whose own pickle does not carry them."""
    if not _settings.current.load_kernels:
        return []
    wanted = (r for r in records if r.kind == "compile" and not kernels_of(r).is_kept)
    return [(record, payloads) for record in wanted if (payloads := keeping.payloads_of(record))]


class _Unpickler(dill.Unpickler):
    left_out: list[Any]

    def persistent_load(self, reference: Any) -> Any:
        if type(reference) is int:
            return self.left_out[reference]
        return storages.load_typed(self.left_out[reference[0]], reference[1])

    def find_class(self, module: str, name: str) -> Callable[..., Any]:
        if (module, name) == buffers.NEWER_REBUILDER:
            return buffers.rebuild_newer
        return super().find_class(module, name)


def unpack(packed: PackedJob, inheritance: Inheritance | None) -> tuple[Any, Any]:
    """Load a job in the worker. Return what all jobs have in common, and this one's own part."""
    unpickler = _Unpickler(io.BytesIO(b"".join(packed.pickles)))
    unpickler.left_out = transfers.rebuild(packed.placements, inheritance)
    if packed.checksum is not None:
        found = transfers.checksum(packed.placements, unpickler.left_out)
        if found != packed.checksum:
            raise LookupError("the parent has changed this memory since it was shared")
    common, own, kernels = (unpickler.load() for _ in packed.pickles)
    for record, payloads in kernels:
        keeping.add_payloads(record, payloads)
    if kernels:  # nobody asked for these, so nobody need hear that they do not fit
        warnings.filterwarnings("ignore", "compiled_pickle: recompiling, not using loaded kernels")
    return common, own
