"""Pickles an ExportedProgram, and the module that its .module() returns.

Stored pickles name `load_program`, `load_graph_module`, `load_guards`, `refuse_mode` and
`Bracket`.
"""

import builtins
import copy
import dataclasses
import marshal
import math
import pickle
import sys
from collections import OrderedDict
from types import FunctionType
from typing import Any

from .._patching import Target
from .._torch import graphs
from .._torch.names import CHILDREN, MODULE_MARKS
from .hooks import hook_for

_UNLIFT = "torch.export._unlift"
_VERSION = 1


def _check_version(version: int) -> None:
    if version > _VERSION:
        raise pickle.UnpicklingError(
            f"this exported program has format version {version}; upgrade compiled_pickle"
        )


def _placeholder_for(weight: Any) -> Any:
    """Return an empty tensor of the weight's class. Torch's serializer checks that there is one."""
    import torch

    empty = torch.empty(0)
    return torch.nn.Parameter(empty) if isinstance(weight, torch.nn.Parameter) else empty


def _reduce_program(program: Any, protocol: int) -> tuple[Any, ...]:
    """Store the graph in torch's versioned schema, and leave the weights to the pickler, which
    keeps them shared with whatever else holds them."""
    from torch._export.serde import serialize

    bare = copy.copy(program)
    bare._state_dict = {k: _placeholder_for(weight) for k, weight in program.state_dict.items()}
    bare._example_inputs = None
    schema = serialize.serialize(bare).exported_program
    weights = dict(program.state_dict), dict(program.constants)
    return load_program, (_VERSION, schema, *weights, program.example_inputs)


def load_program(version: int, schema: bytes, weights: Any, constants: Any, inputs: Any) -> Any:
    from torch._export.serde import serialize

    _check_version(version)
    return serialize.deserialize(
        serialize.SerializedArtifact(schema, weights, constants, inputs or b"")
    )


@dataclasses.dataclass
class _PickledAsCall:
    function: Any
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


@dataclasses.dataclass
class Bracket:
    """Takes the place of a lambda that torch hooks before or after the module's call."""

    name: str
    module_types: Any

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        getattr(sys.modules[_UNLIFT], self.name)(self.module_types)


def refuse_mode(mode: bool = True) -> None:
    """Takes the place of the local functions that torch sets as train() and eval()."""
    raise NotImplementedError("an exported module cannot change between train and eval")


def _picklable_hook(hook: Any) -> Any:
    if isinstance(hook, FunctionType) and hook.__module__ == _UNLIFT and hook.__closure__:
        return Bracket(hook.__code__.co_names[0], hook.__closure__[0].cell_contents)
    return hook


def _picklable_child(child: Any) -> Any:
    import torch

    if isinstance(child, torch.fx.GraphModule):  # a branch of torch.cond, or a loop's body
        return _PickledAsCall(*_reduce_graph_module(child))
    if type(child).__name__ == "GuardsFn":  # checks the inputs, 2.9 and later; has no source
        code = marshal.dumps(graphs.guards_code(child), 2)
        return _PickledAsCall(load_guards, (sys.implementation.cache_tag, code))
    return child


def load_guards(python: str, code: bytes) -> Any:
    import torch._dynamo
    from torch.export import _unlift
    from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

    if python != sys.implementation.cache_tag:
        raise pickle.UnpicklingError(
            f"this exported module checks its inputs with bytecode for {python}. To move it to "
            "another Python, pickle the ExportedProgram, and call .module() after loading"
        )
    namespace = {**SYMPY_INTERP, "math": math, "inf": math.inf, "__builtins__": vars(builtins)}
    guards = _unlift.GuardsFn()
    guards.forward = torch._dynamo.dont_skip_tracing(FunctionType(marshal.loads(code), namespace))
    guards._is_impure = True
    return guards


def _reduce_graph_module(module: Any) -> tuple[Any, tuple[Any, ...]]:
    """Store the graph as plain data. Torch would trace the code again, and fail on control flow."""
    is_stateful = isinstance(module, sys.modules[_UNLIFT]._StatefulGraphModule)
    checks_inputs = is_stateful and getattr(module, "validate_inputs", True)
    if checks_inputs and "_guards_fn" not in vars(module)[CHILDREN] and module._forward_pre_hooks:
        raise pickle.PicklingError(
            "cannot pickle this exported module: it checks its inputs against fake tensors, which "
            "do not survive. Pickle the ExportedProgram, and call .module() after loading"
        )
    dropped = graphs.DERIVED | MODULE_MARKS | {"_graph", "range_constraints"}
    attributes = {name: value for name, value in vars(module).items() if name not in dropped}
    attributes.update(dict.fromkeys(graphs.REFUSED_METHODS & attributes.keys(), refuse_mode))
    attributes[CHILDREN] = {k: _picklable_child(v) for k, v in attributes[CHILDREN].items()}
    for table in ("_forward_pre_hooks", "_forward_hooks"):
        attributes[table] = OrderedDict(
            (k, _picklable_hook(v)) for k, v in attributes[table].items()
        )
    graph = graphs.flatten(module.graph), module.graph._codegen
    ranges = getattr(module, "range_constraints", None)
    return load_graph_module, (_VERSION, is_stateful, *graph, attributes, ranges)


def load_graph_module(
    version: int, is_stateful: bool, flat: Any, codegen: Any, attributes: Any, ranges: Any
) -> Any:
    import torch
    from torch.export import _unlift

    _check_version(version)
    empty = torch.nn.Module(), torch.fx.Graph()
    if is_stateful:
        module = _unlift._StatefulGraphModule._create(*empty, range_constraints=ranges)
    else:
        module = torch.fx.GraphModule(*empty)
    vars(module).update(attributes)
    graph = graphs.rebuild(flat)
    graph.set_codegen(codegen)
    module.graph = graph
    return module


def _copy_program(program: Any, memo: dict[int, Any] | None = None) -> Any:
    """Copy as stock torch does, and not through the serialized schema."""
    return vars(copy)["_reconstruct"](program, memo, *object.__reduce_ex__(program, 4))


def program_reducer(target: Target) -> Any:
    return hook_for(target, _reduce_program)


def program_copier(target: Target) -> Any:
    return hook_for(target, _copy_program)


def module_reducer(target: Target) -> Any:
    return hook_for(target, _reduce_graph_module)
