"""The names of parameters that DistributedDataParallel and FSDP remember."""

import sys
from typing import Any

from .._core import plain_key
from .._torch.state_dicts import is_wrapper, originals


def _is_a(module: Any, home: str, name: str) -> bool:
    return home in sys.modules and isinstance(module, getattr(sys.modules[home], name))


def check_renaming(module: Any) -> None:
    """Raise a ValueError if the module depends on the names that its wrappers give."""
    is_sharded = _is_a(module, "torch.distributed.fsdp", "FullyShardedDataParallel")
    if is_sharded and any(map(is_wrapper, module.modules())):
        raise ValueError("FSDP has recorded the names of its parameters. Call in_place before it")


def rename_ignored(module: Any) -> None:
    """Take `_orig_mod` out of the names that DistributedDataParallel does not synchronise. Call
    this while the wrappers are still there."""
    names = ["_ddp_params_and_buffers_to_ignore"]  # how a model tells DDP, in every version
    if _is_a(module, "torch.nn.parallel", "DistributedDataParallel"):
        names.append("parameters_to_ignore")
    for name in names:
        if type(keys := vars(module).get(name)) in (list, set, tuple):
            wrapped = originals(module)
            vars(module)[name] = type(keys)(plain_key(key, wrapped) for key in keys)
