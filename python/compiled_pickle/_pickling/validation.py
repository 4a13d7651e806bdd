"""Checks a record that is being loaded, and applies on_load to it."""

import pickle
from typing import Any

from .. import _settings
from .._core import Record
from .._torch.records import compile_defaults, non_default
from . import shapes_spec

_SAFE_BOOL_OPTIONS = """
    aggressive_fusion allow_buffer_reuse benchmark_kernel coordinate_descent_check_all_directions
    coordinate_descent_tuning cpp.dynamic_threads cpp.enable_kernel_profile cpp_wrapper
    deterministic emulate_precision_casts epilogue_fusion fallback_random force_same_precision
    freezing fx_graph_cache inplace_buffers layout_optimization max_autotune max_autotune_gemm
    max_autotune_pointwise memory_planning nan_asserts pattern_matcher permute_fusion
    prologue_fusion shape_padding size_asserts split_reductions triton.cudagraph_trees
    triton.cudagraphs
"""
_SAFE_INT_OPTIONS = "cpp.min_chunk_size cpp.threads max_fusion_size unroll_reductions_threshold"

#: What an untrusted file may ask for. Other options can name a program (`cpp.cxx`), and other
#: backends run code of their own. Entries are only ever added: stored files rely on them.
SAFE_ARGUMENTS: dict[str, object] = {
    "backend": frozenset({"inductor", "eager", "aot_eager", "cudagraphs"}),
    "mode": frozenset(
        {"default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"}
    ),
    "options": {
        **dict.fromkeys(_SAFE_BOOL_OPTIONS.split(), bool),
        **dict.fromkeys(_SAFE_INT_OPTIONS.split(), int),
    },
    "fullgraph": bool,
    "dynamic": bool,
    "recompile_limit": int,
    "isolate_recompiles": bool,
    "recursive": bool,  # this and the next are torch.compiler.disable's
    "reason": str,
}


def _overridden(arguments: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    backend = arguments.get("backend", "inductor")
    # A mode or options belong to one backend, and torch takes only one of the two.
    if overrides.get("backend", backend) != backend or overrides.keys() & {"mode", "options"}:
        arguments = {k: v for k, v in arguments.items() if k not in ("mode", "options")}
    return non_default({**arguments, **overrides})


def admit(record: Record) -> Record:
    """Apply on_load to a stored record. Raise if this torch lacks one of its arguments."""
    import torch

    known = compile_defaults().keys() if record.kind == "compile" else {"recursive", "reason"}
    on_load = _settings.current.on_load
    if isinstance(on_load, _settings.SentOverrides):
        on_load = on_load.open()
    if record.kind == "compile" and on_load == "eager":
        return Record("eager", {})
    if record.kind == "compile" and isinstance(on_load, dict):
        record = Record("compile", _overridden(record.arguments, on_load))
    if not record.arguments.keys() <= known:
        record = Record(record.kind, shapes_spec.renamed(record.arguments, known))
    if unknown := record.arguments.keys() - known:
        name = min(unknown)
        raise pickle.UnpicklingError(
            f"cannot load an object compiled with {name}={record.arguments[name]!r}: torch "
            f"{torch.__version__} has no such argument. Upgrade torch, or drop the argument with "
            f"compiled_pickle.configure(on_load={{{name!r}: None}})"
        )
    return record
