"""Turns an FX graph into plain data and back, without tracing it again."""

import operator
from typing import Any, NamedTuple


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
    """Return the generated code that checks an exported module's inputs, without its decorator."""
    function = guards.forward
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return (cells["func"].cell_contents if cells else function).__code__


def _map_leaves(value: Any, leaf: Any) -> Any:
    if type(value) in (Reference, Operator):
        return leaf(value)
    if isinstance(value, list):
        return [_map_leaves(item, leaf) for item in value]
    if isinstance(value, dict):
        return {key: _map_leaves(item, leaf) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(_map_leaves(item, leaf) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(_map_leaves(item, leaf) for item in value))
    if isinstance(value, slice):
        return slice(*_map_leaves((value.start, value.stop, value.step), leaf))
    return leaf(value)


def flatten(graph: Any) -> list[tuple[Any, ...]]:
    """Return (name, op, target, args, kwargs) for each node."""
    import torch

    higher_order: Any = getattr(torch._ops, "HigherOrderOperator", ())  # 2.1 and later
    positions = {node: Reference(index) for index, node in enumerate(graph.nodes)}

    def to_data(value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            return positions[value]
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return Operator(str(value))
        if isinstance(value, higher_order):
            return Operator(f"higher_order.{value.name()}")
        return value

    return [
        (n.name, n.op, *_map_leaves((n.target, n.args, n.kwargs), to_data)) for n in graph.nodes
    ]


def rebuild(flat: list[tuple[Any, ...]]) -> Any:
    """Return the graph that `flatten` was given."""
    import torch

    graph = torch.fx.Graph()
    nodes: list[Any] = []

    def from_data(value: Any) -> Any:
        if type(value) is Reference:
            return nodes[value.position]
        return operator.attrgetter(value.path)(torch.ops) if type(value) is Operator else value

    for name, op, *rest in flat:
        nodes.append(graph.create_node(op, *_map_leaves(tuple(rest), from_data), name=name))
    return graph
