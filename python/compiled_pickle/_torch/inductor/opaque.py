"""Finds graphs that lead to code which AOTAutograd's cache key does not cover.

The key names a custom operator or a tensor subclass, while the entry holds what tracing made of its
backward formula, its decomposition or its __torch_dispatch__. After an edit, the entry is stale.
"""

from typing import Any

_OWN_NAMESPACES = ("aten.", "prims.")
_OWN_PACKAGES = ("torch", "builtins", "math", "operator", "_operator")


def _is_own(code: Any) -> bool:
    return str(getattr(code, "__module__", None)).partition(".")[0] in _OWN_PACKAGES


def _is_own_target(target: Any) -> bool:
    import torch

    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(target).startswith(_OWN_NAMESPACES)
    return _is_own(type(target) if isinstance(target, torch._ops.HigherOrderOperator) else target)


def _is_own_module(module: Any) -> bool:
    import torch

    if not isinstance(module, torch.fx.GraphModule):
        return _is_own(type(module))
    return all(_is_own_target(n.target) for n in module.graph.nodes if n.op == "call_function")


def reaches_other_code(root: Any, inputs: Any) -> bool:
    """Whether tracing Dynamo's graph, or a graph within it, could run code besides torch's."""
    import torch

    plain = (
        *(torch.Tensor, torch.nn.Parameter, torch._subclasses.FakeTensor),
        *(int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool),
    )
    is_plain = all(type(value) in plain for value in inputs)
    return not (is_plain and all(map(_is_own_module, root.modules())))
