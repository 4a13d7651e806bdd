"""Stores a compiled graph as the Python code that runs it: Inductor's, within AOTAutograd's.

Both generate that code. Its globals are stored as *links*, which `linking.py` resolves without
either of them. Any other wrapper, or global, refuses the frame.
"""

import dis
import functools
import itertools
import math
import re
import weakref
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, cast

import torch

from ..._kernels.inductor.libraries import LIBRARY
from .. import UnsupportedError, code, gradients, linking
from ..linking import Link
from ..runtime import TORCH_FOLDER, is_constant

ON_GPU = "it runs on a GPU, and Triton's launchers need Inductor"

#: Where the native functions that generated code calls are defined.
_HOMES = (
    *("torch._C._VariableFunctions", "torch._C._dynamo.guards", "torch._C._nn", "torch._C._linalg"),
    *("torch._C", "torch.autograd.graph", "torch", "math"),
)


class Compiled(NamedTuple):
    link: Link
    written: list[int]  # the inputs that it changes
    backward: Callable[[], tuple[Any, ...]] | None


def cells_of(function: Any) -> dict[str, Any]:
    names = function.__code__.co_freevars
    return {n: cell.cell_contents for n, cell in zip(names, function.__closure__, strict=True)}


def _is(function: Any, file: str, name: str) -> bool:
    if type(function) is not FunctionType:
        return False
    return (function.__code__.co_filename, function.__code__.co_name) == (TORCH_FOLDER + file, name)


def _innermost(function: Any) -> Any:
    """Go through the wrappers that only hide a graph from Dynamo, or put its inputs in a list."""
    while True:
        if _is(function, "_dynamo/eval_frame.py", "_fn"):
            function = cells_of(function)["fn"]
        elif _is(function, "_functorch/aot_autograd.py", "forward"):
            cells = cells_of(function)
            if cells["params_buffers_flat"] or function.__code__.co_argcount:
                raise UnsupportedError("its graph holds weights, or takes a list")
            function = cells.get("runtime_fn") or cells["compiled_fn"]  # the first is torch 2.16's
        elif type(function).__name__ == "SerializableCompiledFunction":
            function = function.compiled_fn
        else:
            return function


def of(function: Any) -> Compiled:
    wrapper = _innermost(function)
    if not _is(wrapper, "_functorch/_aot_autograd/runtime_wrappers.py", "runtime_wrapper"):
        name = getattr(getattr(wrapper, "__code__", None), "co_name", type(wrapper).__name__)
        raise UnsupportedError(f"its graph runs within {name}")
    cells = cells_of(wrapper)
    outer, graph = cells["_codegen_runtime_wrapper"], _innermost(cells["_inner_compiled_fn"])
    if _is(graph, "_functorch/_aot_autograd/utils.py", "g"):
        graph = cells_of(graph)["f"]
    node: Any = graph.__self__ if isinstance(graph, MethodType | BuiltinFunctionType) else None
    forward = graph if node is None else _innermost(node.compiled_fw)
    inner = _inductor_link(forward)
    written = list(forward.mutated_input_idxs)
    if (epilogue := outer.__globals__.get("_apply_mutations_")) is not None:
        written += _written_by(epilogue)
    if node is None:
        return Compiled(("graph", _function(outer), inner), written, None)
    _check_differentiable(node, forward)
    backward = functools.partial(_backward, weakref.ref(node))
    return Compiled(("graph", _function(outer), ("differentiable", inner)), written, backward)


def _written_by(epilogue: Any) -> list[int]:
    """Return the inputs that AOTAutograd changes after the graph has run."""
    if isinstance(epilogue, MethodType):
        return list(cast(Any, epilogue.__self__).runtime_metadata.mutated_inp_runtime_indices)
    # Torch 2.16 keeps only the generated code, which reads each as `orig_inputs[index]`.
    steps = itertools.pairwise(dis.get_instructions(epilogue))
    indices = [index.argval for load, index in steps if load.argval == "orig_inputs"]
    if not indices or any(type(index) is not int for index in indices):
        raise UnsupportedError("it is not known which inputs its graph changes")
    return indices


def _is_generated(value: Any) -> bool:
    return type(value) is FunctionType and ":codegen(" in value.__code__.co_filename


def _check_differentiable(node: Any, forward: Any) -> None:
    """Refuse what `gradients.py` cannot do. `node` is AOTAutograd's autograd.Function."""
    metadata = node.metadata
    if (
        metadata.num_graphsafe_rng_states
        or metadata.is_rng_op_functionalized
        or metadata.tokens
        or metadata.num_backward_tokens
        or metadata.num_opaque_objects_saved_for_bw
        or metadata.indices_of_inputs_that_requires_grad_with_mutations_in_bw
        or node.maybe_subclass_metadata is not None
    ):
        raise UnsupportedError("its backward pass has effects, or tensor subclasses")
    has_complex = re.search("complex|_conj|_neg_view|as_real", forward.source_code)
    if metadata.num_outputs_aliased and has_complex:
        raise UnsupportedError("it records gradients through views of complex numbers")


def _backward(reference: "weakref.ref[Any]") -> tuple[Any, ...]:
    """Return what `Linker.differentiable` needs. Torch compiles it when it is first run."""
    node = reference()
    if node is None or node.compiled_bw is None:
        raise UnsupportedError(
            "it records gradients, and its backward pass has not run. For inference, call it "
            "under torch.no_grad() or torch.inference_mode()"
        )
    metadata = node.metadata
    finish = cells_of(cells_of(node.forward)["forward_epilogue"].finalize)
    layout = gradients.Layout(
        returned=slice(metadata.num_forward_returns),
        saved=metadata.tensors_saved_for_backwards_with_vc_check_slice,
        saved_unchecked=metadata.tensors_saved_for_backwards_no_vc_check_slice,
        sizes=metadata.symints_saved_for_backwards_slice,
        donated=tuple(metadata.bw_donated_idxs or ()),
        is_without_autocast=cells_of(node._backward_impl)["disable_amp"],
    )
    formats = [each.memory_format for each in metadata.subclass_tangent_meta]
    wanted = [f.memory_format or (tuple(f.size), tuple(f.stride)) for f in formats]
    # The other globals only word its errors.
    given = {"_tangent_metas_": wanted, "_tangent_descs_": wanted}
    given |= {"_compile_id_": [], "_stack_traces_": []}
    return (
        layout,
        _function(finish["_codegen_transform_raw_returns"]),
        _function(node._bw_prologue_fn, {name: ("constant", v) for name, v in given.items()}),
        _inductor_link(_innermost(node.compiled_bw)),
    )


def _inductor_link(graph: Any) -> Link:
    if type(graph).__name__ != "CompiledFxGraph":
        raise UnsupportedError("one of its graphs computes nothing, or has effects or subclasses")
    if set(graph.device_types) - {"cpu"}:
        raise UnsupportedError(ON_GPU)
    call = graph.current_callable
    if graph.frozen_param_names or graph.torchbind_constants:
        raise UnsupportedError("its graph holds weights")
    function: Any = call.__func__ if isinstance(call, MethodType) else call
    if function.__code__.co_name != "call" or "partitions" in function.__code__.co_names:
        raise UnsupportedError(f"Inductor runs its graph within {function.__code__.co_name}")
    return ("method", _function(function)) if function is not call else _function(function)


def _function(function: FunctionType, given: Mapping[str, Link] = {}) -> Link:
    if function.__closure__ or function.__defaults__:
        raise UnsupportedError(f"its graph calls {function.__qualname__}")
    scope, chains = function.__globals__, code.global_reads(function.__code__)
    links = {
        name: given.get(name)
        or _link(scope[name], [chain[1:] for chain in chains if chain[0] == name], scope)
        for name in dict.fromkeys(chain[0] for chain in chains if chain[0] in scope)
    }
    return "function", code.Frozen.of(function.__code__), links


@functools.cache
def _home(value: Any) -> Link:
    name = getattr(value, "__name__", "")
    for home in _HOMES:
        for each in (name, f"_{name}"):
            if getattr(linking.named(home), each, None) is value:
                return "named", f"{home}.{each}", ()
    raise UnsupportedError(f"its graph calls {name or type(value).__name__}")


def _link(value: Any, chains: list[tuple[str, ...]], scope: dict[str, Any]) -> Link:
    """Return the link for a global of generated code, which takes the attributes in `chains`."""
    if is_constant(value) or type(value) is set or type(value) is torch.Tensor:
        return "constant", value
    if type(value).__name__ == "ViewMetaSequence":
        is_fixed = not any(each.has_symbolic_inputs for each in value.sequence)
        return "constant", list(value.sequence) if is_fixed else None
    if isinstance(value, BuiltinFunctionType) and hasattr(value.__self__, LIBRARY):
        return "kernel", tuple(getattr(value.__self__, LIBRARY))
    if type(value).__name__ == "_OpNamespace":
        return "named", f"torch.ops.{value.name}", tuple(chains)
    if type(value).__name__ == "OpOverloadPacket":
        return "named", f"torch.ops.{value}", tuple(chains)
    if value is torch or value is math:
        if any(chain[:1] in (("_dynamo",), ("_inductor",)) for chain in chains):
            raise UnsupportedError("its graph calls into Inductor")
        return "named", value.__name__, tuple(chains)
    if type(value).__name__ == "KernelNamespace":
        return "namespace", {c[0]: _link(getattr(value, c[0]), [], {}) for c in chains}
    if isinstance(value, MethodType):  # AOTAutograd's, which only pass their arguments on
        value = value.__func__
        generated = [each for each in cells_of(value).values() if type(each) is FunctionType]
        if len(generated) == 1 and _is_generated(generated[0]):
            return _function(generated[0])
    if _is_generated(value) or (type(value) is FunctionType and value.__globals__ is scope):
        return _function(value)
    if isinstance(value, FunctionType | type) and value.__name__ in linking.STAND_INS:
        return "stand_in", value.__name__
    if isinstance(value, ModuleType):
        raise UnsupportedError(f"its graph uses {value.__name__}")
    return _home(value)
