"""Reads torch's global and per-thread state: modes, numeric settings, seeds and Dynamo's hook."""

import contextlib
import functools
import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from .versions import release

_GRAD, _DTYPE = "grad mode", "the default dtype"
_BACKEND_DEFAULTS = {
    "fp32_precision": "none",
    "cudnn.enabled": True,
    "cudnn.allow_tf32": True,
    "cudnn.deterministic": False,
    "cuda.matmul.allow_tf32": False,
    "cuda.matmul.fp32_precision": "none",
    "cuda.matmul.allow_fp16_reduced_precision_reduction": True,
    "cuda.matmul.allow_bf16_reduced_precision_reduction": True,
    "cuda.matmul.allow_fp16_accumulation": False,
    "mkldnn.enabled": True,
    "mkldnn.fp32_precision": "none",
}
_PRINT_DEFAULTS = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}
_DEVICES = ("cpu", "cuda", "xpu", "mps", "hpu", "xla")


def _autocast_dtypes(torch: Any) -> dict[str, Any]:
    if release() < (2, 4):  # each device had functions of its own
        cpu = torch.is_autocast_cpu_enabled() and torch.get_autocast_cpu_dtype()
        return {"cpu": cpu, "cuda": torch.is_autocast_enabled() and torch.get_autocast_gpu_dtype()}
    return {
        device: torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
        for device in _DEVICES
        if torch.amp.autocast_mode.is_autocast_available(device)
    }


def modes() -> dict[str, str]:
    """Return autocast, grad mode and the default dtype, where they are not torch's defaults."""
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    found = {}
    if enabled := [f"{name}={dtype}" for name, dtype in _autocast_dtypes(torch).items() if dtype]:
        found["torch.autocast"] = " ".join(enabled)
    if not torch.is_grad_enabled():  # attention then takes a fast path, with other values
        found["torch.grad_mode"] = "inference" if torch.is_inference_mode_enabled() else "off"
    if torch.get_default_dtype() != torch.float32:
        found["torch.default_dtype"] = str(torch.get_default_dtype())
    return found


def numeric_settings(torch: Any) -> dict[str, Any]:
    """Return the published settings that choose kernels or precision, if not at their defaults."""
    backends = torch.backends
    readers: dict[str, tuple[Callable[[], Any], Any]] = {
        "float32_matmul_precision": (torch.get_float32_matmul_precision, "highest"),
        "deterministic_algorithms": (torch.are_deterministic_algorithms_enabled, False),
        "default_device": (lambda: torch.get_default_device().type, "cpu"),
        "backends.flash_sdp": (lambda: backends.cuda.flash_sdp_enabled(), True),
        "backends.mem_efficient_sdp": (lambda: backends.cuda.mem_efficient_sdp_enabled(), True),
        "backends.math_sdp": (lambda: backends.cuda.math_sdp_enabled(), True),
        "backends.mha.fastpath": (lambda: backends.mha.get_fastpath_enabled(), True),
        # A number below the smallest normal one is zero only while denormals are flushed.
        "flush_denormal": (lambda: sys.float_info.min / 4 == 0, False),
        **{
            f"backends.{name}": (functools.partial(attrgetter(name), backends), default)
            for name, default in _BACKEND_DEFAULTS.items()
        },
    }
    found = {}
    for name, (read, default) in readers.items():
        # An older torch lacks some, and a newer refuses the older ones once the newer are set.
        with contextlib.suppress(AssertionError, AttributeError, RuntimeError):
            if (value := read()) != default:
                found[name] = value
    printing = vars(torch._tensor_str.PRINT_OPTS)  # it holds only what has been set
    changed = {
        name: value for name, value in printing.items() if value != _PRINT_DEFAULTS.get(name)
    }
    return found | {f"printoptions.{name}": value for name, value in changed.items()}


def switches() -> dict[str, str]:
    """Return the settings that a run may leave changed, and that later code depends on."""
    if (torch := sys.modules.get("torch")) is None:
        return {}
    return {_GRAD: str(torch.is_grad_enabled()), _DTYPE: str(torch.get_default_dtype())}


def set_switches(switched: dict[str, str]) -> None:
    if _GRAD in switched:
        sys.modules["torch"].set_grad_enabled(switched[_GRAD] == "True")
    if _DTYPE in switched:
        torch = sys.modules["torch"]
        torch.set_default_dtype(getattr(torch, switched[_DTYPE].removeprefix("torch.")))


def was_seeded(torch: Any) -> bool:
    """Whether `torch.manual_seed` was called. It also seeds CUDA, or, in every version, queues a
    callback to do so once CUDA starts."""
    if torch.cuda.is_initialized():
        return bool(torch.cuda.initial_seed() == torch.initial_seed())
    return getattr(torch.cuda._lazy_seed_tracker, "manual_seed_all_cb", None) is not None


def frame_callback_setter(torch: Any) -> Callable[[Any], Any]:
    """Return the function that swaps Dynamo's callback for new frames. Unlike
    `torch.compiler.disable`, it does not import Dynamo. Every version since 2.0 has it."""
    return torch._C._dynamo.eval_frame.set_eval_frame


def tracing_test(torch: Any) -> Callable[[], bool]:
    """Return a function that is true only while Dynamo traces it. It is public since 2.3."""
    return getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None) or getattr(
        torch._utils, "is_compiling", bool
    )
