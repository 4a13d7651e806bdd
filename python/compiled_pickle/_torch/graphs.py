"""Turns an FX graph into plain data and back, without tracing it again."""

import operator
import re
from typing import Any, NamedTuple

from .._rules import Method, Rule, Rules, state
from .names import MEMBER_TABLES


class Reference(NamedTuple):
    """Stands for an earlier node, in the arguments of a later one."""

    position: int


class Operator(NamedTuple):
    """Stands for one of torch.ops, which cannot be pickled."""

    path: str


#: What a GraphModule derives from its graph, and notes that change no result.
DERIVED = frozenset(
    {
        "_code",
        "_lineno_map",
        "_prologue_start",
        "_tracer_cls",
        "_tracer_extras",
        "_in_spec",
        "_out_spec",
        "_replace_hooks",
        "_create_node_hooks",
        "_erase_node_hooks",
        "_deepcopy_hooks",
        "meta",
    }
)

#: An exported module has functions of these names among its attributes, which only raise.
REFUSED_METHODS = frozenset({"train", "eval"})


def guards_code(guards: Any) -> Any:
    """The generated code that checks an exported module's inputs, under Dynamo's decorator."""
    function = guards.forward
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return (cells["func"].cell_contents if cells else function).__code__


def _map(value: Any, leaf: Any) -> Any:
    if type(value) in (Reference, Operator):
        return leaf(value)
    if isinstance(value, list):
        return [_map(item, leaf) for item in value]
    if isinstance(value, dict):
        return {key: _map(item, leaf) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(_map(item, leaf) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(_map(item, leaf) for item in value))
    if isinstance(value, slice):
        return slice(*_map((value.start, value.stop, value.step), leaf))
    return leaf(value)


def flatten(graph: Any) -> list[tuple[Any, ...]]:
    """(name, op, target, args, kwargs) for each node."""
    import torch

    higher_order: Any = getattr(torch._ops, "HigherOrderOperator", ())  # 2.1 and later
    positions = {node: Reference(index) for index, node in enumerate(graph.nodes)}

    def plain(value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            return positions[value]
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return Operator(str(value))
        if isinstance(value, higher_order):
            return Operator(f"higher_order.{value.name()}")
        return value

    return [(n.name, n.op, *_map((n.target, n.args, n.kwargs), plain)) for n in graph.nodes]


def rebuild(flat: list[tuple[Any, ...]]) -> Any:
    import torch

    graph = torch.fx.Graph()
    nodes: list[Any] = []

    def real(value: Any) -> Any:
        if type(value) is Reference:
            return nodes[value.position]
        return operator.attrgetter(value.path)(torch.ops) if type(value) is Operator else value

    for name, op, *rest in flat:
        nodes.append(graph.create_node(op, *_map(tuple(rest), real), name=name))
    return graph


def _graph_state(graph: Any) -> Any:
    """Names of nodes do not count, but those of inputs are their targets, and do."""
    nodes = []
    for _, op, target, args, kwargs in flatten(graph):
        if isinstance(target, Operator):  # torch's schema reads a tuple of operands back as a list
            args = tuple(tuple(arg) if isinstance(arg, list) else arg for arg in args)
        nodes.append((op, target, args, kwargs))
    return nodes, getattr(graph._codegen, "pytree_info", None)


def _with_sorted_members(module: Any) -> dict[str, Any]:
    """The graph refers to them by name. A deep copy reorders them, and makes constants buffers."""
    tables = {name: dict(sorted(vars(module)[name].items())) for name in MEMBER_TABLES}
    return vars(module) | tables | tables["_buffers"] | {"_buffers": {}}


def _graph_module_rule(cls: type) -> Rule:
    # Each instance has a class of its own, made to hold the code generated from its graph.
    declared = next(base for base in cls.__mro__ if "GraphModuleImpl" not in base.__qualname__)
    ignored = DERIVED | REFUSED_METHODS | {"range_constraints", "validate_inputs"}
    return Rule(Method.MODULE, _with_sorted_members, ignored, counts_as=declared, is_value=False)


def _ranges(program: Any) -> list[Any]:
    """The sizes that the inputs may have. A symbol's name differs from export to export."""
    from torch import Tensor

    names: dict[str, str] = {}

    def rename(text: object) -> str:
        return re.sub(r"\b[su]\d+", lambda s: names.setdefault(s[0], f"${len(names)}"), str(text))

    values = [node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"]
    sizes = [rename((tuple(v.shape), v.dtype)) for v in values if isinstance(v, Tensor)]
    bounds = sorted(
        rename((size, r.lower, r.upper)) for size, r in program.range_constraints.items()
    )
    return [sizes, bounds]


def _program_attributes(program: Any) -> dict[str, Any]:
    signature = program.graph_signature
    return {
        "graph_module": program.graph_module,
        "state_dict": dict(sorted(program.state_dict.items())),
        "constants": dict(sorted(program.constants.items())),
        "inputs": [
            (spec.kind.name, spec.target, spec.persistent, getattr(spec.arg, "value", None))
            for spec in signature.input_specs
        ],
        "outputs": [(spec.kind.name, spec.target) for spec in signature.output_specs],
        "call_spec": tuple(program.call_spec),
        "range_constraints": _ranges(program),
        "guards": getattr(program, "_guards_code", []),  # 2.9 and later
    }


def _tree_state(tree: Any) -> Any:
    children = tree.children() if hasattr(tree, "children") else tree.children_specs
    context = tuple(tree.context) if isinstance(tree.context, list) else tree.context
    return tree.type, context, tuple(children)


def _tree_rule(cls: type) -> Rule:
    return Rule(Method.STATE, _tree_state, counts_as=tuple, is_value=True)


RULES: Rules = {
    "torch.fx.graph.Graph": state(_graph_state),
    "torch.fx.graph_module.GraphModule": _graph_module_rule,
    "torch.export.exported_program.ExportedProgram": Rule(Method.ATTRIBUTES, _program_attributes),
    "torch.export._unlift.GuardsFn": Rule(Method.STATE, guards_code),
    "torch.utils._pytree.TreeSpec": _tree_rule,
    f"{__name__}.Reference": Rule(Method.STATE, tuple, counts_as=int, is_value=True),
    f"{__name__}.Operator": Rule(Method.STATE, tuple, counts_as=str, is_value=True),
}
