"""Notes and serves the entries of Inductor's and AOTAutograd's graph caches.

Loaded entries are served from memory, and never written to those caches. An entry's C++ source
assumes the vector width of the host that generated it, and its key does not say so. A later process
that found it on disk, without its libraries, would build it for another width.
"""

import functools
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

from . import notes, opaque

# The kinds of artifact, as torch names them. The last is a Triton kernel's best configuration.
_KINDS = _INDUCTOR, _AUTOGRAD, _AUTOTUNE = "inductor", "aot_autograd", "autotune"

#: The contents of the loaded entries, by kind and key.
_served: dict[tuple[str, str], list[bytes]] = {}


def serve(artifacts: Iterable[tuple[str, str, bytes]]) -> None:
    from torch._inductor.runtime.autotune_cache import AutotuneCacheArtifact

    for kind, key, content in artifacts:
        if kind == _AUTOTUNE:
            AutotuneCacheArtifact(key, content).populate_cache()
        else:
            _served.setdefault((kind, key), []).append(content)


def _look_up_served(cache: Any, kind: str) -> None:
    look_up = cache.iterate_over_candidates.__func__

    def iterate_over_candidates(cls: type, local: bool, remote: Any, key: str) -> Iterator[Any]:
        for content in _served.get((kind, key), ()):
            yield pickle.loads(content), content, True
        yield from look_up(cls, local, remote, key)

    cache.iterate_over_candidates = classmethod(iterate_over_candidates)


def _pass_over_stale(module: Any, key_function: str, kind: str, bypass: type[Exception]) -> None:
    """Where a loaded entry could be stale, torch does that step again on the code as it is now."""
    key_of = getattr(module, key_function)

    @functools.wraps(key_of)
    def checked_key(graph: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        key, details = key_of(graph, inputs, *args, **kwargs)
        if (kind, key) in _served and opaque.reaches_other_code(graph, inputs):
            raise bypass("the loaded entry could be stale")
        return key, details

    setattr(module, key_function, checked_key)


def _note_artifacts() -> None:
    from torch.compiler._cache import CacheArtifactFactory, CacheArtifactManager

    record = CacheArtifactManager.record_artifact

    def record_artifact(artifact_type: str, key: str, content: Any) -> None:
        record(artifact_type, key, content)
        if artifact_type in _KINDS and (note := notes.current()):
            artifact = CacheArtifactFactory.encode_create(artifact_type, key, content)
            note.graph.artifacts.add((artifact_type, key, artifact.content))

    CacheArtifactManager.record_artifact = staticmethod(record_artifact)


def _steady_keys(pickler: Any) -> None:
    """Torch's keys hold a pickle of each input's memory format. That names whichever module comes
    first among those that have imported torch, so it differs with the order of imports."""
    import torch

    override = pickler.reducer_override

    def reducer_override(self: Any, obj: Any) -> Any:
        return (str, (str(obj),)) if type(obj) is torch.memory_format else override(self, obj)

    pickler.reducer_override = reducer_override


def install(codecache: Any) -> None:
    _steady_keys(codecache.FxGraphCachePickler)
    _note_artifacts()
    _pass_over_stale(codecache, "compiled_fx_graph_hash", _INDUCTOR, codecache.BypassFxGraphCache)
    _look_up_served(codecache.FxGraphCache, _INDUCTOR)


def install_autograd(cache: Any) -> None:
    _pass_over_stale(cache, "autograd_cache_key", _AUTOGRAD, cache.BypassAOTAutogradCache)
    _look_up_served(cache.AOTAutogradCache, _AUTOGRAD)
