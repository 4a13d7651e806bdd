"""Collects and supplies the entries of Inductor's and AOTAutograd's graph caches.

Loaded entries are served from memory, and never written to those caches. An entry's C++ source
assumes the vector width of the host that generated it, and its key does not say so. A later process
that found it on disk, without its libraries, would build it for another width.
"""

import functools
import itertools
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ... import _patching
from . import notes, opaque, triton_kernels
from .outlines import shape_guards

Original = Callable[..., Any]

# The kinds of artifact, as torch names them. The last is a Triton kernel's best configuration.
_KINDS = _INDUCTOR, _AUTOGRAD, _AUTOTUNE = "inductor", "aot_autograd", "autotune"

#: The contents of the loaded entries, by kind and key.
_served: dict[tuple[str, str], list[bytes]] = {}


def serve(artifacts: Iterable[tuple[str, str, bytes]]) -> None:
    from torch._inductor.runtime.autotune_cache import AutotuneCacheArtifact

    for kind, key, content in artifacts:
        if kind == _AUTOTUNE:
            AutotuneCacheArtifact(key, content).populate_cache()
        elif kind == triton_kernels.TUNING:
            triton_kernels.serve_tuning(key, content)
        else:
            _served.setdefault((kind, key), []).append(content)


def _opened(content: bytes) -> Any:
    entry = pickle.loads(content)
    if set(getattr(entry, "device_types", ())) == {"cpu"}:
        entry.extern_libs_key = None  # a GPU host notes its libdevice even in these, 2.13 and later
    return entry


def served_first(
    find: Original,
    /,
    cls: type,
    local: bool,
    remote_cache: Any,
    key: str,
    *args: Any,
    **kwargs: Any,
) -> Iterator[Any]:
    """Return the candidates of either cache for a key: the loaded entries, then those on disk."""
    on_disk = find(cls, local, remote_cache, key, *args, **kwargs)
    kind = _AUTOGRAD if cls.__name__ == "AOTAutogradCache" else _INDUCTOR
    loaded = [(_opened(content), content, True) for content in _served.get((kind, key), ())]
    return itertools.chain(loaded, on_disk) if loaded else on_disk


def keys(graph: notes.Graph) -> set[str]:
    return {key for kind, key, _ in graph.artifacts if kind in (_INDUCTOR, _AUTOGRAD)}


def has_autograd_entry(graph: notes.Graph) -> bool:
    """Whether AOTAutograd has cached the graph. Its entry holds any backward graph too."""
    return any(kind == _AUTOGRAD for kind, _, _ in graph.artifacts)


def identity(artifacts: Iterable[tuple[str, str, bytes]]) -> frozenset[Any]:
    """Return what is equal for two builds of one graph, whose entries differ in their timings."""
    graphs = (artifact for artifact in artifacts if artifact[0] in (_INDUCTOR, _AUTOGRAD))
    return frozenset((key, shape_guards(content)) for _, key, content in graphs)


def _bypass_if_stale(kind: str, key: str, graph: Any, inputs: Any, bypass: type[Exception]) -> None:
    """Where a loaded entry could be stale, make torch do that step again on the present code."""
    if (kind, key) not in _served:
        return
    if opaque.reaches_other_code(graph, inputs) or opaque.addresses_storage(graph):
        raise _patching.Intended from bypass("the loaded entry could be stale")


def checked_inductor_key(
    key_of: Original, /, gm: Any, example_inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    from torch._inductor.codecache import BypassFxGraphCache

    found = key_of(gm, example_inputs, *args, **kwargs)
    _bypass_if_stale(_INDUCTOR, found[0], gm, example_inputs, BypassFxGraphCache)
    return found


def checked_autograd_key(
    key_of: Original, /, mod: Any, example_inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache

    found = key_of(mod, example_inputs, *args, **kwargs)
    _bypass_if_stale(_AUTOGRAD, found[0], mod, example_inputs, BypassAOTAutogradCache)
    return found


def note_artifact(
    record: Original,
    /,
    cls: type,
    artifact_type: str,
    key: str,
    content: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    from torch.compiler._cache import CacheArtifactFactory

    result = record(cls, artifact_type, key, content, *args, **kwargs)
    if artifact_type in _KINDS and (note := notes.current()):
        artifact = CacheArtifactFactory.encode_create(artifact_type, key, content)
        note.graph.artifacts.add((artifact_type, key, artifact.content))
    return result


def with_stable_memory_formats(target: _patching.Target) -> Any:
    """Return a method by which the pickler of torch's keys writes a memory format as text.

    Its own pickle names the first module that has imported torch, and so differs with the order of
    imports. The method runs for every object in a key, where a `wrap` would cost too much.
    """
    original, memory_format = target.get(), sys.modules["torch"].memory_format

    @functools.wraps(original)
    def reducer_override(self: Any, obj: Any) -> Any:
        return (str, (str(obj),)) if type(obj) is memory_format else original(self, obj)

    return reducer_override
