"""Finds the results that are still tied to the model, as a copy from a cache would not be.

An optimizer over the model's weights is one. A tensor with an autograd graph is another, but most
programs never follow that graph, so its call is made again only once a gradient has reached it.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from .._torch.parts import is_module
from .._torch.rules.tensors import STANDS_FOR, node_name
from .skipping import Skipping

_MAX_DEPTH, _MAX_ITEMS = 4, 100


def _parts(value: Any, depth: int = _MAX_DEPTH) -> Iterator[Any]:
    yield value
    kind = next((each for each in (dict, list, tuple) if issubclass(type(value), each)), None)
    if depth and kind is not None and kind.__len__(value) <= _MAX_ITEMS:
        for each in dict.values(value) if kind is dict else kind.__iter__(value):
            yield from _parts(each, depth - 1)


def _hook(amend: Callable[..., None], lost_by: str | None) -> Callable[[Any], None]:
    def on_gradient(_: Any) -> None:
        amend(other="the program takes gradients through its result")
        if lost_by is not None:
            warnings.warn(
                f"compiled_pickle: {lost_by} hit the cache, so this gradient does not reach the "
                "weights that made its result. The next such call will be computed again",
                stacklevel=1,
            )

    return on_gradient


def _give_node(tensor: Any, name: str, hook: Callable[[Any], None]) -> None:
    """A tensor loads as a leaf, which may not be changed in place as the function's result may."""
    tensor.requires_grad_(False).copy_(tensor.detach().clone().requires_grad_())
    if tensor.grad_fn is not None:  # there is none under `no_grad`
        tensor.grad_fn.metadata[STANDS_FOR] = name
        tensor.grad_fn.register_prehook(hook)


def watch(result: Any, skipping: Skipping, key: str, name: str, *, is_hit: bool) -> None:
    """Call this with what the call returns."""
    torch, parts = sys.modules["torch"], list(_parts(result))
    tensors = [each for each in parts if type(each) is torch.Tensor and each.requires_grad]
    optimizers = [each for each in parts if issubclass(type(each), torch.optim.Optimizer)]
    if not (tensors or optimizers):
        return
    amend = skipping.amender(key)
    if is_hit:
        for tensor, node in zip(tensors, skipping.nodes_of(key), strict=False):
            if node and tensor.is_leaf:
                _give_node(tensor, node, _hook(amend, name))
        return
    if skipping.would_hit():
        return
    if any(nodes := tuple(node_name(each) if each.grad_fn else "" for each in tensors)):
        amend(nodes=nodes)
    for node in filter(None, (each.grad_fn for each in tensors)):
        node.register_prehook(_hook(amend, None))
    groups = (group for each in optimizers for group in each.param_groups)
    weights = [weight for group in groups for weight in group["params"]]
    if weights and not any(map(is_module, parts)) and skipping.reaches_any(weights):
        amend(other="it returns an optimizer over the weights that it is given")
