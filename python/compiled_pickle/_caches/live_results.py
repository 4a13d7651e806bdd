"""Finds the results that are still tied to the model, as a copy from a cache would not be.

An optimizer over the model's weights is one. A tensor with an autograd graph is another, but most
programs never follow that graph, so its call is made again only once a gradient has reached it.
"""

import dataclasses
import functools
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from .. import _core
from .._fingerprint.bytecode import nested_codes
from .._fingerprint.paths import root_name
from .._fingerprint.torch_rules.tensors import STANDS_FOR, has_graph, node_name
from .._torch.parts import is_module
from . import records
from .calls import Call

_MAX_DEPTH, _MAX_ITEMS = 4, 100


def _parts(value: Any, depth: int = _MAX_DEPTH) -> Iterator[Any]:
    yield value
    kind = next((each for each in (dict, list, tuple) if issubclass(type(value), each)), None)
    if depth and kind is not None and kind.__len__(value) <= _MAX_ITEMS:
        for each in dict.values(value) if kind is dict else kind.__iter__(value):
            yield from _parts(each, depth - 1)


def _hook(amend: Callable[..., None], lost_by: str | None) -> Callable[[Any], None]:
    def on_gradient(_: Any) -> None:
        amend(refusal="the program takes gradients through its result")
        if lost_by is not None:
            warnings.warn(
                f"compiled_pickle: {lost_by} hit the cache, so this gradient does not reach the "
                "weights that made its result. The next such call will be computed again",
                stacklevel=1,
            )

    return on_gradient


def _give_node(tensor: Any, name: str, hook: Callable[[Any], None]) -> None:
    """Give a loaded tensor a `grad_fn`. As a leaf it would refuse changes in place."""
    tensor.requires_grad_(False).copy_(tensor.detach().clone().requires_grad_())
    if tensor.grad_fn is not None:  # there is none under `no_grad`
        tensor.grad_fn.metadata[STANDS_FOR] = name
        tensor.grad_fn.register_prehook(hook)


def check_arguments(call: Call) -> None:
    """Raises FingerprintError if the function may follow the autograd graph of an argument."""
    reading = call.readings.whole
    codes = (code for each in reading.functions for code in nested_codes(each.__code__))
    if any(map(has_graph, reading.objects)) and any(
        "backward" in code.co_names or {"autograd", "grad"} <= {*code.co_names} for code in codes
    ):
        raise _core.FingerprintError(
            f"cannot fingerprint {root_name(call.transform.function)}: it takes gradients, and is "
            "given a tensor with an autograd graph; detach that tensor"
        )


def _amend(folder: str, key: str, **fields: Any) -> None:
    """Change fields in a result's records. Remove any record that cannot be written."""
    for path in records.by_result(folder).get(key, ()):
        try:
            if (record := records.load(path)) is not None:
                records.save(dataclasses.replace(record, **fields), path)
        except OSError:
            records.remove(path)


def _live_parts(result: Any) -> tuple[list[Any], list[Any]]:
    """The tensors that require grad, and the optimizers that came without their model."""
    if (torch := sys.modules.get("torch")) is None:
        return [], []
    parts = list(_parts(result))
    tensors = [each for each in parts if type(each) is torch.Tensor and each.requires_grad]
    optimizers = [each for each in parts if issubclass(type(each), torch.optim.Optimizer)]
    return tensors, [] if any(map(is_module, parts)) else optimizers


def fields_for(result: Any, call: Call) -> dict[str, Any]:
    """Return what the record of a run is to say of its result."""
    tensors, optimizers = _live_parts(result)
    groups = (group for each in optimizers for group in each.param_groups)
    weights = {id(weight) for group in groups for weight in group["params"]}
    if not weights.isdisjoint(map(id, call.readings.whole.objects)):
        return {"refusal": "it returns an optimizer over the weights that it is given"}
    return {"nodes": [node_name(each) if each.grad_fn else "" for each in tensors]}


def watch(result: Any, call: Call, key: str) -> None:
    """Hook a result's tensors, so that a gradient through them stops the reuse of `key`."""
    tensors, amend = _live_parts(result)[0], functools.partial(_amend, str(call.cache.folder), key)
    if call.hit is None:
        for node in filter(None, (each.grad_fn for each in tensors)):
            node.register_prehook(_hook(amend, None))
        return
    for tensor, name in zip(tensors, call.hit.record.nodes, strict=False):
        if name and tensor.is_leaf:
            _give_node(tensor, name, _hook(amend, call.transform.name))
