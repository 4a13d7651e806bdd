"""What counts in FX graphs and exported programs."""

import re
from typing import Any

from ..._torch import graphs
from ..._torch.graphs import DERIVED, REFUSED_METHODS, Operator, flatten, guards_code
from ..._torch.names import MEMBER_TABLES
from ..rules import Method, Rule, Rules, state
from .operators import code_in_graph


def _graph_state(graph: Any) -> Any:
    """Return a graph's nodes without their names. An input's name is its target, and so counts."""
    nodes = []
    for _, op, target, args, kwargs in flatten(graph):
        if isinstance(target, Operator):  # torch's schema reads a tuple of operands back as a list
            args = tuple(tuple(arg) if isinstance(arg, list) else arg for arg in args)
        nodes.append((op, target, args, kwargs))
    return nodes, getattr(graph._codegen, "pytree_info", None)


def _with_sorted_members(module: Any) -> dict[str, Any]:
    """Return the attributes with members sorted by name, and buffers among the plain attributes. A
    deep copy reorders members and turns constants into buffers, and the graph minds neither."""
    tables = {name: dict(sorted(vars(module)[name].items())) for name in MEMBER_TABLES}
    return vars(module) | tables | tables["_buffers"] | {"_buffers": {}}


def _graph_module_rule(cls: type) -> Rule:
    # Each instance has a class of its own, made to hold the code generated from its graph.
    declared = next(base for base in cls.__mro__ if "GraphModuleImpl" not in base.__qualname__)
    ignored = DERIVED | REFUSED_METHODS | {"range_constraints", "validate_inputs"}
    return Rule(Method.MODULE, _with_sorted_members, ignored, counts_as=declared, is_value=False)


def _input_sizes(program: Any) -> list[Any]:
    """Return the sizes that inputs may have, with symbols renumbered, as each export renames
    them."""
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
        "range_constraints": _input_sizes(program),
        "guards": getattr(program, "_guards_code", []),  # 2.9 and later
    }


def _tree_state(tree: Any) -> Any:
    children = tree.children() if hasattr(tree, "children") else tree.children_specs
    context = tuple(tree.context) if isinstance(tree.context, list) else tree.context
    return tree.type, context, tuple(children)


RULES: Rules = {
    "torch.fx.graph.Graph": state(_graph_state),
    "torch.fx.graph_module.GraphModule": _graph_module_rule,
    "torch.export.exported_program.ExportedProgram": Rule(Method.ATTRIBUTES, _program_attributes),
    "torch.export._unlift.GuardsFn": Rule(Method.STATE, guards_code),
    "torch.utils._pytree.TreeSpec": Rule(Method.STATE, _tree_state, counts_as=tuple, is_value=True),
    f"{graphs.__name__}.Reference": Rule(Method.STATE, tuple, counts_as=int, is_value=True),
    f"{graphs.__name__}.Operator": Rule(
        Method.STATE,
        tuple,
        counts_as=str,
        is_value=True,
        extra=lambda operator, walk: code_in_graph(operator.path),
    ),
}
