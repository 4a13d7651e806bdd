"""The bytes in which graphs and their kernels are stored. See docs/contributing/formats.md."""

import functools
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from . import host
from .envelope import DamagedError as DamagedError
from .envelope import Envelope, has_fields
from .envelope import UnusableError as UnusableError

LOADER = "compiled_pickle._kernels.keeping.load_kernels"

_ENVELOPE = Envelope(b"CPKERNEL", 1, checks_version=False)
_MAX_BLOB_BYTES = 1 << 32


class Stored(NamedTuple):
    """A graph in a bundle. Its sizes stay pickled, as opening them imports Dynamo."""

    frame: str
    has_grad: bool
    threads: int
    gpu: str | None
    artifacts: tuple[tuple[str, str, bytes], ...]
    libraries: tuple[tuple[str, bytes], ...]
    sizes: bytes
    # The first release did not write these.
    gpu_name: str = ""
    triton: str = ""
    signature: str = ""  # of the architecture that it was compiled for
    is_bound_to_threads: bool = False
    toolchain: str = ""  # a digest of the compiler, if that passed all of Inductor's probe


def pack(graphs: Iterable[Stored]) -> bytes:
    blobs: dict[bytes, int] = {}

    def index(blob: bytes) -> int:
        return blobs.setdefault(blob, len(blobs))

    listed = [
        graph._asdict()
        | {
            "artifacts": [[kind, key, index(blob)] for kind, key, blob in graph.artifacts],
            "libraries": [[key, index(blob)] for key, blob in graph.libraries],
            "sizes": index(graph.sizes),
        }
        for graph in graphs
    ]
    packed = [zlib.compress(blob, 3) for blob in blobs]
    lengths = [[len(small), len(blob)] for small, blob in zip(packed, blobs, strict=True)]
    header = {"host": host.this_host(), "graphs": listed, "blobs": lengths}
    return _ENVELOPE.seal(header, b"".join(packed))


def _is_graph(graph: Any, blobs: int) -> bool:
    if not has_fields(graph, frame=str, has_grad=bool, threads=int, artifacts=list, libraries=list):
        return False
    if not isinstance(graph.get("gpu", 0), str | None):
        return False
    rows = [(row, [str, str, int]) for row in graph["artifacts"]]
    rows += [(row, [str, int]) for row in [*graph["libraries"], ["", graph.get("sizes")]]]
    later = Stored._field_defaults.items()
    return all(type(graph.get(k, v)) is type(v) for k, v in later) and all(
        isinstance(row, list) and list(map(type, row)) == types and 0 <= row[-1] < blobs
        for row, types in rows
    )


def _is_length(length: Any) -> bool:
    match length:
        case [int(packed), int(whole)]:
            return packed >= 0 and 0 <= whole < _MAX_BLOB_BYTES
    return False


def _open(payload: object) -> tuple[dict[str, Any], bytes]:
    """Return the checked header, and the blobs that follow it."""
    _, header, data = _ENVELOPE.open(payload)
    match header:
        case {"host": built_on, "graphs": list(graphs), "blobs": list(lengths)} if (
            host.is_description(built_on)
            and all(map(_is_length, lengths))
            and all(_is_graph(graph, len(lengths)) for graph in graphs)
        ):
            return header, data
    raise DamagedError


def _check_fit(header: dict[str, Any]) -> None:
    graphs = header["graphs"]
    gpus = {graph["gpu"] for graph in graphs if graph["gpu"]}
    uses_cpu = any(graph["libraries"] or not graph["gpu"] for graph in graphs)
    if reason := host.misfit(header["host"], gpus, uses_cpu=uses_cpu):
        raise UnusableError(reason)


def _without_blobs(graph: dict[str, Any]) -> Stored:
    later = {name: graph[name] for name in Stored._field_defaults if name in graph}
    return Stored(
        graph["frame"], graph["has_grad"], graph["threads"], graph["gpu"], (), (), b"", **later
    )


def is_from_this_host(payload: bytes) -> bool:
    """Whether the payload was built on this very kind of host, and does not merely fit it."""
    return bool(_open(payload)[0]["host"] == host.this_host())


def unpack(payload: bytes) -> list[Stored]:
    """Raises UnusableError unless the kernels fit this host. No device is touched."""
    _check_fit(_open(payload)[0])
    return list(_graphs_in(payload))


@functools.lru_cache(maxsize=4)  # the blocks of a model have equal payloads, and so share one copy
def _graphs_in(payload: bytes) -> list[Stored]:
    header, data = _open(payload)
    blobs, at = [], 0
    for packed, whole in header["blobs"]:
        try:
            blobs.append(zlib.decompressobj().decompress(data[at : at + packed], whole + 1))
        except zlib.error as error:
            raise DamagedError from error
        if len(blobs[-1]) != whole:
            raise DamagedError
        at += packed
    return [
        _without_blobs(graph)._replace(
            artifacts=tuple((kind, key, blobs[i]) for kind, key, i in graph["artifacts"]),
            libraries=tuple((key, blobs[i]) for key, i in graph["libraries"]),
            sizes=blobs[graph["sizes"]],
        )
        for graph in header["graphs"]
    ]


def describe(payload: bytes) -> dict[str, Any]:
    """Describe a payload for `inspect`, from its header alone. One for a GPU initialises CUDA."""
    found: dict[str, Any] = {"fits": True, "reason": None, "graphs": 0, "kernels": []}
    try:
        header, _ = _open(payload)
        libraries = {key: i for graph in header["graphs"] for key, i in graph["libraries"]}
        found["graphs"] = len(header["graphs"])
        found["kernels"] = [
            {"name": k, "bytes": header["blobs"][i][1]} for k, i in libraries.items()
        ]
        found["threads"] = sorted({graph["threads"] for graph in header["graphs"]})
        found["built_on"] = header["host"]
        graphs = list(map(_without_blobs, header["graphs"]))
        found["needs_threads"] = sorted({g.threads for g in graphs if g.is_bound_to_threads})
        on_gpus = {(g.gpu_name or g.gpu, g.triton): g for g in graphs if g.gpu}
        found["gpus"] = [{"name": name, "triton": triton} for name, triton in on_gpus]
        _check_fit(header)
        for graph in on_gpus.values():
            if reason := host.misfit_with_visible_gpus(graph):
                raise UnusableError(reason)
    except UnusableError as error:
        found.update(fits=False, reason=str(error))
    return found
