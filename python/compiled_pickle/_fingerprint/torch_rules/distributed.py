"""What counts in torch.distributed's objects, which hold sockets, addresses and counters."""

from typing import Any

from ..rules import Method, Rule, Rules, state
from .modules import standard_attributes

#: What decides the result of a call. The rest is the reducer's bookkeeping.
_PARALLEL_SETTINGS = (
    "dim",
    "broadcast_buffers",
    "forward_sync_buffers",  # its later name
    "parameters_to_ignore",
    "mixed_precision",
    "forward",
)


def _parallel_attributes(parallel: Any) -> dict[str, Any]:
    """Return what is the same on every rank, so that one rank can fill a cache for the others."""
    own = vars(parallel)
    settings = {name: own[name] for name in _PARALLEL_SETTINGS if name in own}
    hooks = tuple(own.get("_comm_hooks", ()))
    size = parallel.process_group.size()
    return standard_attributes(parallel) | settings | {"comm_hooks": hooks, "world_size": size}


def _mesh_state(mesh: Any) -> Any:
    coordinate = mesh.get_coordinate()
    return mesh.device_type, mesh.mesh.tolist(), mesh.mesh_dim_names, coordinate and (*coordinate,)


def _note_other_shards(tensor: Any, walk: Any) -> dict[str, Any]:
    sizes = map(tensor.device_mesh.size, range(tensor.device_mesh.ndim))
    if any(n > 1 and not p.is_replicate() for p, n in zip(tensor.placements, sizes, strict=True)):
        walk.absent_weights = "it holds a DTensor whose other shards are in other processes"
    return {}


RULES: Rules = {
    "torch.nn.parallel.distributed.DistributedDataParallel": Rule(
        Method.MODULE, _parallel_attributes, is_value=False, omits_attributes=True
    ),
    "torch:ProcessGroup": state(lambda group: (group.rank(), group.size()), is_value=True),
    "torch:DeviceMesh": state(_mesh_state, is_value=True),
    "torch:DTensor": Rule(extra=_note_other_shards),
}
