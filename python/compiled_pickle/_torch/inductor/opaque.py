"""Finds graphs that lead to code which torch's cache keys do not cover.

A key only names a custom operator or a tensor subclass, while the entry holds what tracing made of
its output's dtype, its backward formula or its __torch_dispatch__. An edit leaves the entry stale.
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
    """Both the target and any operator that it is given must be torch's."""
    from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket

    def is_own(callee: Any) -> bool:
        if isinstance(callee, OpOverload | OpOverloadPacket):
            return str(callee).startswith(_OWN_NAMESPACES)
        return _is_own(type(callee) if isinstance(callee, HigherOrderOperator) else callee)

    given = (value for value in node.args if isinstance(value, OpOverload | OpOverloadPacket))
    return all(map(is_own, (node.target, *given)))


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
