"""Decides how each buffer of a job reaches the worker, and rebuilds it there."""

import collections
import enum
import functools
from collections.abc import Callable
from typing import Any

from .._torch import storages
from . import buffers
from .inheritance import Inheritance
from .ram_files import RamFile, RamFiles
from .spans import LARGE, Regions, Span


class Transport(enum.IntEnum):
    AS_IT_IS = 0  # the pool pickles the object
    COPIED = 1  # a small storage's bytes
    HELD = 2  # a storage that the worker inherited, by its identity
    INHERITED = 3  # an address
    IN_FILE = 4  # an offset in a file


#: A `Transport` as a number, and then its details. These are plain tuples, as dill is slow.
Placement = tuple[Any, ...]


def _layout(buffer: Any) -> tuple[Any, ...] | None:
    return (buffer.shape, buffer.dtype, buffer.strides) if buffers.is_array(buffer) else None


def _can_be_view(buffer: Any) -> bool:
    """Whether a view works wherever a pickle's copy would, which is contiguous and aligned."""
    if not buffers.is_array(buffer):
        return True
    is_regular = buffer.flags.forc or (buffer.flags.writeable and min(buffer.strides) > 0)
    return bool(is_regular and buffer.flags.aligned)


def _copy_of(buffer: Any, span: Span) -> Placement:
    if buffers.is_array(buffer):
        return int(Transport.AS_IT_IS), buffer
    return int(Transport.COPIED), bytes(span.memory())


class Placer:
    """Places the buffers of all the jobs of one pool, and stores what they share only once."""

    def __init__(self, files: RamFiles, inheritance: Inheritance | None) -> None:
        self._files, self.inheritance = files, inheritance
        self._stored: dict[Span, tuple[RamFile, int]] = {}
        self._compacted: dict[int, tuple[Any, Any]] = {}
        #: The last job's buffers. While they live, no other can have an address in `_stored`.
        self._alive: list[Any] = []

    def _compact(self, found: list[Any], *, keeps_views: bool) -> list[Any]:
        """Replace each array that cannot be sent as a view by a copy that has its own memory."""
        spans = list(map(buffers.span_of, found))
        whole = Regions(s for b, s in zip(found, spans, strict=True) if buffers.is_contiguous(b))
        sharers = collections.Counter(map(whole.around, spans))
        earlier, self._compacted = self._compacted, {}
        result = []
        for buffer, span in zip(found, spans, strict=True):
            if buffers.is_array(buffer):
                region = whole.around(span)
                is_alone = buffer.flags.forc and sharers[region] == 1
                if not (region and _can_be_view(buffer) and (keeps_views or is_alone)):
                    pair = earlier.get(id(buffer)) or (buffer, buffer.copy(order="A"))
                    self._compacted[id(buffer)] = pair
                    buffer = pair[1]
            result.append(buffer)
        return result

    def place(
        self, found: list[Any], *, keeps_views: bool, is_reached: Callable[[Span], bool]
    ) -> tuple[list[Any], list[Placement]]:
        """Return each storage or array as it is sent, and a placement for each.

        Args:
            found: The job's buffers.
            keeps_views: Whether arrays that share memory here are to share it in the worker.
            is_reached: Whether the worker has other ways to a region than through the job. The job
                must then have a copy of it, as it would without this package.
        """
        found = self._compact(found, keeps_views=keeps_views)
        spans = list(map(buffers.span_of, found))
        regions = Regions(spans)
        large = {region for region in regions.all if region.size >= LARGE}
        inherited = self.inheritance.regions if self.inheritance and large else Regions(())
        wanted = {r for r in large if not inherited.around(r) or is_reached(r)}
        missing = sorted(wanted - self._stored.keys())
        stored = self._stored | (self._files.store(missing) if missing else {})
        self._stored, self._alive = {region: stored[region] for region in wanted}, found

        def placement(buffer: Any, span: Span) -> Placement:
            region = regions.around(span)
            if region is None or region not in large:
                return _copy_of(buffer, span)
            if region in wanted:
                file, offset = stored[region]
                start = offset + span.start - region.start
                return int(Transport.IN_FILE), file, start, start + span.size, _layout(buffer)
            identity = None if buffers.is_array(buffer) else buffers.identity_of(buffer)
            if self.inheritance and identity in self.inheritance.storages:
                return int(Transport.HELD), identity
            return int(Transport.INHERITED), *span, _layout(buffer)

        return found, list(map(placement, found, spans))


def checksum(placements: list[Placement], found: list[Any]) -> int:
    """Return a digest of the memory that is shared, which is the same on both sides."""
    pairs = zip(placements, found, strict=True)
    return buffers.checksum(buffer for placement, buffer in pairs if placement[0] >= Transport.HELD)


def _over(bytes_: memoryview, layout: tuple[Any, ...] | None) -> Any:
    if layout is None:
        return buffers.storage_over(bytes_)
    import numpy

    shape, dtype, strides = layout
    return numpy.ndarray(shape, dtype, bytes_, strides=strides)


def rebuild(placements: list[Placement], inheritance: Inheritance | None) -> list[Any]:
    """Make the buffers in the worker. Raises OSError or LookupError if it lacks the memory."""
    mapped = functools.cache(RamFile.private_map)

    def build(transport: int, *details: Any) -> Any:
        if transport == Transport.AS_IT_IS:
            return details[0]
        if transport == Transport.COPIED:
            return storages.load_untyped(details[0], "cpu")
        if transport == Transport.IN_FILE:
            file, start, end, layout = details
            return _over(mapped(file)[start:end], layout)
        if inheritance is None:
            raise LookupError("this worker has not inherited the job's memory, or has used it")
        if transport == Transport.HELD:
            return inheritance.storages[details[0]]
        return _over(Span(*details[:2]).memory(), details[2])

    return [build(*placement) for placement in placements]
