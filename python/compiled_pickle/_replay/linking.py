"""Resolves the globals of stored code, in a process that may not have Dynamo or Inductor.

A *link* is a tuple: a kind, and then what the method of `Linker` with that name takes.
"""

import builtins
import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import itertools
import operator
import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import torch

from .._kernels.inductor import processor
from . import gradients
from .code import Frozen
from .runtime import hide_from_dynamo, set_callback

Link = tuple[Any, ...]


def named(path: str) -> Any:
    first, *rest = path.split(".")
    return functools.reduce(getattr, rest, importlib.import_module(first))


def _view_of(
    base: Any, computed: Any, requires_grad: bool, views: Any = None, *, replay_views: bool
) -> Any:
    """Make an output a view of an input, with its memory, version counter and history.

    `views` are the steps from the one to the other, if they hold no dynamic size. Torch's own
    function is left to the last, as it takes half a second to import.
    """
    is_plain = computed.dtype == base.dtype and not (computed.is_conj() or computed.is_neg())
    if replay_views and views is not None:
        view = torch._C._functionalization.apply_view_meta_sequence(base, views)
    elif is_plain and torch._C._storage_address(computed) == torch._C._storage_address(base):
        view = base.as_strided(computed.size(), computed.stride(), computed.storage_offset())
    else:
        from torch._functorch._aot_autograd.functional_utils import gen_alias_from_base

        return gen_alias_from_base(base, computed, requires_grad, replay_views=False)
    if base.requires_grad and not requires_grad:
        return view.detach()
    return view.requires_grad_() if requires_grad and not base.requires_grad else view


def _mark_dynamic(tensor: Any, dimensions: set[int]) -> None:
    name = "_dynamo_propagated_dynamic_indices"
    setattr(tensor, name, dimensions | getattr(tensor, name, set()))


def _assert_metadata(
    tensor: Any, sizes: Any, strides: Any, dtype: torch.dtype, operator_name: str | None = None
) -> None:
    """From torch 2.16, Inductor's code calls this on the result of one of torch's own kernels."""
    if tensor is None:
        return
    if tensor.dtype != dtype:
        raise RuntimeError(f"{operator_name} was to return {dtype}, and returned {tensor.dtype}")
    torch._C._dynamo.guards.assert_size_stride(tensor, sizes, strides, operator_name)


def _own_attributes(owner: Any) -> dict[str, Any]:
    base = threading.local if isinstance(owner, threading.local) else object
    return base.__getattribute__(owner, "__dict__")


def _refill_dict(source: dict[Any, Any], target: Any, base_index: int) -> None:
    base: Any = type(target).__mro__[base_index]
    base.clear(target)
    for key in source:
        base.__setitem__(target, key, source[key])


#: Equivalents of the functions of torch's compilers that generated code calls, by their names.
STAND_INS: dict[str, Callable[..., Any]] = {
    "gen_alias_from_base": _view_of,
    "mark_dynamo_propagated_dynamic_indices": _mark_dynamic,
    "assert_tensor_metadata": _assert_metadata,
    "TensorAlias": gradients.Alias,
    "_unwrap_tensoralias": operator.attrgetter("alias"),
    "process_runtime_tangent": gradients.in_format,
    "record_pregraph_bytecode_enter": type(None),
    "record_pregraph_bytecode_exit": id,
    "call_size": torch.Tensor.size,
    "call_stride": torch.Tensor.stride,
    "call_storage_offset": torch.Tensor.storage_offset,
    "object_new": object.__new__,
    "make_cell": lambda value=None: CellType(value),
    "dict_getitem": dict.__getitem__,
    "list_getitem": list.__getitem__,
    "iter_next": next,
    "dataclass_fields": dataclasses.fields,
    "dict_keys_getitem": lambda mapping, at: next(itertools.islice(dict.keys(mapping), at, None)),
    "set_getitem": lambda members, at: tuple(members)[at],
    "object_setattr_ignore_descriptor": lambda o, name, v: _own_attributes(o).update({name: v}),
    "object_delattr_ignore_descriptor": lambda owner, name: _own_attributes(owner).pop(name),
    "_manual_dict_setitem": _refill_dict,
    "_manual_list_update": lambda source, target: list.__setitem__(target, slice(None), source),
}
for _each in (*STAND_INS.values(), _own_attributes):
    if isinstance(_each, FunctionType) and _each.__module__ == __name__:
        hide_from_dynamo(_each)


@functools.cache
def _kernel_in(path: Path) -> Any:
    # A kernel's module reads the address of this function of torch's as it is loaded.
    address = torch._C._dynamo.guards._torchinductor_pyobject_tensor_data_ptr
    os.environ["_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"] = str(address)
    processor.enable_amx()
    spec = importlib.util.spec_from_file_location(f"compiled_pickle_{path.stem}.kernel", path)
    assert spec is not None
    return importlib.util.module_from_spec(spec).kernel


class Linker:
    """Resolves the links of one frame.

    Attributes:
        unpack: Takes the key of a kernel, and returns the file of its library or None.
        backward: The layout and links of the frame's backward pass, if it has one.
    """

    def __init__(self, unpack: Callable[[str], Path | None], backward: Any) -> None:
        self.unpack, self.backward = unpack, backward

    def resolve(self, link: Link) -> Any:
        return getattr(self, link[0])(*link[1:])

    def constant(self, value: Any) -> Any:
        return value

    def module(self, name: str) -> Any:
        return importlib.import_module(name)

    def builtins(self) -> Any:
        return vars(builtins)

    def stand_in(self, name: str) -> Any:
        return STAND_INS[name]

    def named(self, path: str, chains: tuple[tuple[str, ...], ...]) -> Any:
        """Import an object, and try its attributes, so that none is found missing in mid-graph."""
        value = named(path)
        for chain in chains:
            functools.reduce(getattr, chain, value)
        return value

    def namespace(self, links: Mapping[str, Link]) -> Any:
        return SimpleNamespace(**{name: self.resolve(link) for name, link in links.items()})

    def kernel(self, keys: tuple[str, ...]) -> Any:
        if (path := next(filter(None, map(self.unpack, keys)), None)) is None:
            raise LookupError("one of its kernels was not loaded")
        return _kernel_in(path)

    def function(self, code: Frozen, links: Mapping[str, Link]) -> Any:
        scope = {name: self.resolve(link) for name, link in links.items()}
        return FunctionType(code.thaw({}), {**scope, "__builtins__": builtins})

    def method(self, link: Link) -> Any:
        """Bind Inductor's `call` to a dummy, as it does not use its instance."""
        return MethodType(self.resolve(link), "unused")

    def differentiable(self, forward: Link) -> Any:
        layout, *links = self.backward
        return gradients.differentiable(layout, *map(self.resolve, (forward, *links)))

    def graph(self, outer: Link, inner: Link) -> Any:
        """Return a function that runs a graph within AOTAutograd's wrapper, unseen by Dynamo."""
        wrapper, call = self.resolve(outer), self.resolve(inner)

        @hide_from_dynamo
        def run_graph(*inputs: Any) -> Any:
            callback = set_callback(None)
            try:
                # The two dummies are a context for the first call, and a profiler's hook.
                return wrapper(call, contextlib.nullcontext, tuple, list(inputs))
            finally:
                set_callback(callback)

        return run_graph
