"""Joins a stored forward graph to its backward graph, in place of AOTAutograd's own function."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .runtime import hide_from_dynamo, set_callback


class Layout(NamedTuple):
    """What the forward graph's outputs are, and how the backward graph takes them."""

    returned: slice
    saved: slice
    saved_unchecked: slice  # tensors whose version is not checked
    sizes: slice
    donated: tuple[int, ...]  # the inputs of the backward graph that it may overwrite
    is_without_autocast: bool


class Alias:
    """Hides an output from autograd, which is to see it made later as a view."""

    def __init__(self, alias: torch.Tensor) -> None:
        self.alias = alias


def in_format(gradient: Any, wanted: Any, *_: Any) -> tuple[Any]:
    """Lay a gradient out for the backward graph: by a memory format, or sizes and strides."""
    if not isinstance(gradient, torch.Tensor):
        return (gradient,)
    if type(gradient) is not torch.Tensor or gradient.layout != torch.strided:
        raise RuntimeError(f"a compiled backward pass needs plain gradients, not {type(gradient)}")
    if isinstance(wanted, torch.memory_format):
        return (gradient.contiguous(memory_format=wanted),)
    if (gradient.shape, gradient.stride()) == wanted:
        return (gradient,)
    return (gradient.new_empty_strided(*wanted).copy_(gradient),)


def _with_own_storage(tensor: torch.Tensor) -> torch.Tensor:
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


class _NoSecondDerivative(torch.autograd.Function):
    """Makes a second derivative an error, as it is for any compiled graph, and not zero.

    It must be given every input of the backward graph, or `torch.autograd.grad` would find no path
    through it and leave it out.
    """

    @staticmethod
    def forward(ctx: Any, run: Callable[[], Any], *inputs: Any) -> Any:
        return run()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise RuntimeError("torch.compile does not support double backward")


def _detached(tensors: list[torch.Tensor], inputs: tuple[Any, ...]) -> list[torch.Tensor]:
    """Detach the views that the graph made. One would keep its base alive, and that the node which
    saved it. An input keeps its history, by which a second derivative is noticed."""
    given = set(map(id, inputs))
    return [t.detach() if t._is_view() and id(t) not in given else t for t in tensors]


def differentiable(layout: Layout, *functions: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    """Return a function that runs the forward graph and records the backward one. AOTAutograd
    generated `finish` to follow the first, and `prepare` to precede the second."""
    forward_graph, finish, prepare, backward_graph = functions
    context = torch._C._DisableAutocast if layout.is_without_autocast else contextlib.nullcontext

    def run_backward(ctx: Any, inputs: list[Any]) -> Any:
        if torch._C._autograd._get_current_graph_task_keep_graph():
            for index in layout.donated:
                inputs[index] = _with_own_storage(inputs[index])
        ctx.maybe_clear_saved_tensors()
        with context():
            return tuple(backward_graph(inputs))

    class CompiledFunction(torch.autograd.Function):
        boxed_grads_call = True  # the gradients come in one list, which can be emptied early

        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            with context():
                outputs = forward_graph(list(inputs))
            ctx.save_for_backward(*_detached(outputs[layout.saved], inputs))
            ctx.unchecked = _detached(outputs[layout.saved_unchecked], inputs)
            ctx.sizes = outputs[layout.sizes]
            returned = list(outputs[layout.returned])
            ctx.mark_non_differentiable(*finish(returned))
            ctx._materialize_non_diff_grads = False
            return tuple(returned)

        @staticmethod
        @hide_from_dynamo
        def backward(ctx: Any, gradients: list[Any]) -> Any:
            callback = set_callback(None)
            try:
                inputs = prepare((*ctx.saved_tensors, *ctx.unchecked), ctx.sizes, (), gradients)
                if not torch.is_grad_enabled():
                    return run_backward(ctx, inputs)
                anchor = torch.empty(0, requires_grad=True)  # in case no input needs a gradient
                return _NoSecondDerivative.apply(lambda: run_backward(ctx, inputs), anchor, *inputs)
            finally:
                set_callback(callback)

    return lambda inputs: CompiledFunction.apply(*inputs)
