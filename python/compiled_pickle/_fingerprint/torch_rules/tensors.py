"""What the C walk asks of tensors, and how it reads those that are not plain memory."""

import sys
from collections.abc import Iterator
from operator import attrgetter, methodcaller
from typing import Any

from ... import _core
from ..._attributes import attributes_of
from ..._torch.storages import as_byte_tensor
from ..rules import Method, Rule, Rules, state

_PIECE_BYTES = 2 * 1024 * 1024
#: In the metadata of a stored result's `grad_fn`, the name of the one that it had when computed.
STANDS_FOR = "compiled_pickle.stands_for"

#: Tensor attributes that do not count. `libraries/` adds more.
ignored_attributes = {
    # Hints that Dynamo, `mark_dynamic` and its kin leave on a tensor. None changes a result.
    *(f"_dynamo_{kind}_indices" for kind in ("dynamic", "weak_dynamic", "propagated_dynamic")),
    *(f"_dynamo_{kind}_indices" for kind in ("static", "unbacked", "strict_unbacked")),
    *(f"_dynamo_{hint}" for hint in ("dynamic_range", "hint_overrides", "unbacked_bounds")),
    *("_dynamo_static_input_type", "_dynamo_shape_ids"),
    *("_has_dynamo_dim_marking", "_specialize_on"),
    "_is_param",  # this and the next make a tensor pass for a Parameter or a Buffer
    "_is_buffer",
}


def _span(tensor: Any) -> int:
    """Return how many elements lie from the tensor's first in memory to its last."""
    spans = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in spans)


def _check_storage(tensor: Any) -> None:
    end = tensor.storage_offset() + _span(tensor)
    if end * tensor.element_size() > tensor.untyped_storage().nbytes():
        raise ValueError("its storage has been freed or shrunk")


def _safe_copies(tensor: Any, limit: int) -> Iterator[Any]:
    """Yield copies of the tensor's parts, made so that another thread freeing its memory raises an
    error. Torch's own copy would crash. See `memory.h`."""
    if (span := _span(tensor)) > limit:
        dimension = next(index for index, size in enumerate(tensor.shape) if size > 1)
        for half in tensor.chunk(2, dimension):
            yield from _safe_copies(half, limit)
        return
    copy = tensor.new_empty(span)
    size = span * tensor.element_size()
    if not any(_core.copy_memory(copy.data_ptr(), tensor.data_ptr(), size) for _ in range(5)):
        raise ValueError("another thread keeps moving its storage")
    copy = copy.as_strided(tensor.shape, tensor.stride())
    copy = copy.conj() if tensor.is_conj() else copy
    yield copy._neg_view() if tensor.is_neg() else copy


def _slices(tensor: Any, limit: int) -> Iterator[Any]:
    if tensor.numel() <= limit:
        yield tensor
    elif (row := tensor.numel() // tensor.shape[0]) > limit:
        for index in range(tensor.shape[0]):
            yield from _slices(tensor[index], limit)
    else:
        for start in range(0, tensor.shape[0], limit // row):
            yield tensor[start : start + limit // row]


def tensor_pieces(tensor: Any) -> Iterator[Any]:
    """Yield the values in order, each piece in the same small contiguous CPU buffer."""
    import torch

    if tensor.numel() == 0:
        return
    if not tensor._is_zerotensor():
        _check_storage(tensor)
    tensor = tensor.detach()
    if tensor.element_size() == 1 and not tensor.is_neg():
        tensor = tensor.view(torch.uint8)  # torch cannot copy some of its smallest dtypes
    limit = _PIECE_BYTES // tensor.element_size()
    staging = torch.empty(min(limit, tensor.numel()), dtype=tensor.dtype, device="cpu")
    may_move = tensor.is_cpu and not (_core.is_only_thread() or tensor._is_zerotensor())
    parts = _safe_copies(tensor, max(limit, 4 * tensor.numel())) if may_move else [tensor]
    for piece in (piece for part in parts for piece in _slices(part, limit)):
        yield staging[: piece.numel()].view(piece.shape).copy_(piece)


def _quantization(tensor: Any) -> tuple[Any, ...]:
    if "per_tensor" in str(tensor.qscheme()):
        return tensor.q_scale(), tensor.q_zero_point()
    return (
        tensor.q_per_channel_scales(),
        tensor.q_per_channel_zero_points(),
        tensor.q_per_channel_axis(),
    )


def tensor_parts(tensor: Any, walk: Any) -> tuple[Any, ...]:
    """Return the dense tensors that make up one that is not dense."""
    import torch

    tensor, layout = tensor.detach(), str(tensor.layout)
    if tensor.is_nested:
        return "nested", layout, tensor.unbind()
    shape = tuple(tensor.shape)
    if tensor.is_meta:
        walk.met_meta = True
        return "meta", layout, shape
    if tensor.is_quantized:
        return "quantized", shape, str(tensor.qscheme()), _quantization(tensor), tensor.int_repr()
    if tensor.layout == torch.sparse_coo:
        tensor = tensor.coalesce()
        return layout, shape, tensor.indices(), tensor.values()
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return layout, shape, tensor.crow_indices(), tensor.col_indices(), tensor.values()
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return layout, shape, tensor.ccol_indices(), tensor.row_indices(), tensor.values()
    return layout, tensor.to_dense()


def _plain_values(tensor: Any) -> Any:
    """Return a subclass's own memory as a plain tensor, or None for a wrapper that has none."""
    import torch
    from torch.utils._mode_utils import no_dispatch

    with torch._C.DisableTorchFunctionSubclass(), no_dispatch():
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            try:
                if tensor.is_meta or tensor.data_ptr() == 0:
                    return None
            except RuntimeError:  # how newer versions say that there is no memory
                return None
            memory = tensor.untyped_storage(), tensor.storage_offset()
            plain = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
            return plain.set_(*memory, tensor.shape, tensor.stride())
        return tensor.detach().as_subclass(torch.Tensor)


def _subclass_attributes(tensor: Any) -> dict[str, Any]:
    import torch

    found = {"dtype": tensor.dtype, "requires_grad": tensor.requires_grad}
    if isinstance(tensor, torch.nn.parameter.UninitializedTensorMixin):
        return found
    found["is Parameter"] = isinstance(tensor, torch.nn.Parameter)
    if tensor.is_nested:
        return {**found, "rows": tuple(row.detach() for row in tensor.unbind())}
    found["shape"] = tuple(tensor.shape)
    if hasattr(tensor, "__tensor_flatten__"):
        names, context = tensor.__tensor_flatten__()
        return {**found, "context": context, **{name: getattr(tensor, name) for name in names}}
    return {**attributes_of(tensor), **found, "data": _plain_values(tensor)}


def is_tensor_class(cls: type) -> bool:
    return issubclass(cls, getattr(sys.modules.get("torch"), "Tensor", ()))


def node_name(tensor: Any) -> str:
    return str(tensor.grad_fn.metadata.get(STANDS_FOR) or tensor.grad_fn.name())


def has_graph(value: Any) -> bool:
    return is_tensor_class(type(value)) and value.grad_fn is not None


def version_of(tensor: Any) -> int:
    """Return the tensor's count of in-place operations, which every torch keeps in `_version`."""
    return 0 if tensor.is_inference() else int(tensor._version)


def gradient_mark(value: Any) -> Any:
    """Return a value that changes whenever a backward pass reaches the tensor."""
    if not is_tensor_class(type(value)) or not value.is_leaf or (grad := value.grad) is None:
        return None
    return id(grad), version_of(grad)


def autograd_and_layout(tensor: Any) -> dict[str, Any]:
    """Return what a function can see of a tensor argument besides its values. Empty for most."""
    found: dict[str, Any] = {}
    if tensor.grad_fn is not None:
        found["grad_fn"] = node_name(tensor)
    elif tensor.grad is not None:
        found["grad"] = tensor.grad
    if tensor._backward_hooks:  # where `register_hook` has always put them
        found["hooks"] = tuple(tensor._backward_hooks.values())
    if tensor.device.type != "cpu":
        found["device"] = tensor.device
    is_plain = type(tensor).__name__ in ("Tensor", "Parameter")
    is_strided = is_plain and "strided" in str(tensor.layout)
    if is_strided and not tensor.is_nested and not tensor.is_contiguous():
        found["stride"] = tensor.stride()
    return found


def _is_strided(tensor: Any) -> bool:
    return tensor.layout is sys.modules["torch"].strided


#: Questions to a tensor, each with the answer that a dense one gives.
DENSE_CHECKS = (
    (_is_strided, True),
    (attrgetter("is_nested"), False),
    (attrgetter("is_quantized"), False),
    (attrgetter("is_meta"), False),
)
#: Further questions, with the answers of a dense tensor whose memory can be read in place.
MEMORY_CHECKS = (
    (attrgetter("is_cpu"), True),
    (methodcaller("is_contiguous"), True),
    (methodcaller("is_conj"), False),
    (methodcaller("is_neg"), False),
    (methodcaller("_is_zerotensor"), False),
)


def _tensor_rule(cls: type) -> Rule:
    import torch

    if cls not in (torch.Tensor, torch.nn.Parameter):
        return Rule(Method.ATTRIBUTES, _subclass_attributes, ignored_attributes, is_value=False)
    return Rule(Method.TENSOR, ignored=ignored_attributes, is_value=False)


def _note_uninitialised(tensor: Any, walk: Any) -> dict[str, Any]:
    walk.absent_weights = "it holds a lazy module, whose first call draws its weights at random"
    return {}


RULES: Rules = {
    "torch.nn.parameter.UninitializedTensorMixin": Rule(extra=_note_uninitialised),
    "torch.Tensor": _tensor_rule,
    "torch._C.Generator": state(lambda generator: generator.get_state()),
    "torch.storage.UntypedStorage": state(as_byte_tensor),
    "torch.storage.TypedStorage": state(lambda typed: (typed.dtype, typed._untyped_storage)),
    "torch.Size": state(tuple, is_value=True),
    **dict.fromkeys(
        ["torch.dtype", "torch.layout", "torch.memory_format", "torch.qscheme", "torch.device"],
        state(str, is_value=True),
    ),
}
