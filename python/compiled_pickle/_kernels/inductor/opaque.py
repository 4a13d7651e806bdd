"""Finds graphs that lead to code which torch's cache keys do not cover.

A key only names a custom operator or a tensor subclass, while the entry holds what tracing made of
its output's dtype, its backward formula or its __torch_dispatch__. An edit leaves the entry stale.
Nor does a key hold where an input lies in its storage, which an operator may be told to count from.
"""

from typing import Any

_OWN_NAMESPACES = (
    "aten.",
    "prims.",
    "inductor.",
    "mkl.",
    "mkldnn.",
    "onednn.",
    "_c10d_functional.",
)
_OWN_PACKAGES = ("torch", "builtins", "math", "operator", "_operator")


def _is_own(code: Any) -> bool:
    return str(getattr(code, "__module__", None)).partition(".")[0] in _OWN_PACKAGES


def _is_own_call(node: Any) -> bool:
    """Whether the node's target, and any operator among its arguments, are torch's."""
    from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket

    def is_own(callee: Any) -> bool:
        if isinstance(callee, OpOverload | OpOverloadPacket):
            return str(callee).startswith(_OWN_NAMESPACES)
        return _is_own(type(callee) if isinstance(callee, HigherOrderOperator) else callee)

    given = (value for value in node.args if isinstance(value, OpOverload | OpOverloadPacket))
    return all(map(is_own, (node.target, *given)))


def _takes_storage_offset(node: Any) -> bool:
    """Whether the node passes a `storage_offset` to `as_strided`, or to another operator."""
    import torch

    if node.op not in ("call_function", "call_method"):
        return False
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name.partition('.')[0]}"):
        names = [argument.name for argument in schema.arguments]
        given = dict(zip(names, node.args, strict=False)) | node.kwargs
        if given.get("storage_offset") is not None:
            return True
    return False


def addresses_storage(root: Any) -> bool:
    """Whether the graph, or a graph within it, may depend on the storage offset of an input."""
    graphs = (module.graph for module in root.modules() if hasattr(module, "graph"))
    return any(_takes_storage_offset(node) for graph in graphs for node in graph.nodes)


def _is_own_module(module: Any) -> bool:
    import torch

    if not isinstance(module, torch.fx.GraphModule):
        return _is_own(type(module))
    return all(_is_own_call(node) for node in module.graph.nodes if node.op == "call_function")


def reaches_other_code(root: Any, inputs: Any) -> bool:
    """Whether compiling the graph, or a graph within it, could run code besides torch's."""
    import torch

    plain = (
        *(torch.Tensor, torch.nn.Parameter, torch._subclasses.FakeTensor),
        *(int, float, bool, type(None), torch.SymInt, torch.SymFloat, torch.SymBool),
    )
    is_plain = all(type(value) in plain for value in inputs)
    return not (is_plain and all(map(_is_own_module, root.modules())))
