"""Torch's state that is in no value, and what keeps Dynamo out of the hooks that observe a run."""

import sys
from collections.abc import Callable
from typing import Any

from .versions import release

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
    """Return this thread's autocast and the default dtype, where they are not torch's defaults."""
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    found = {}
    if enabled := [f"{name}={dtype}" for name, dtype in _autocast_dtypes(torch).items() if dtype]:
        found["torch.autocast"] = " ".join(enabled)
    if torch.get_default_dtype() != torch.float32:
        found["torch.default_dtype"] = str(torch.get_default_dtype())
    return found


def switches() -> dict[str, str]:
    """Return the settings that a run may leave changed, and that later code depends on."""
    if (torch := sys.modules.get("torch")) is None:
        return {}
    return {"grad": str(torch.is_grad_enabled()), "dtype": str(torch.get_default_dtype())}


def set_switches(switched: dict[str, str]) -> None:
    torch = sys.modules["torch"]
    if "grad" in switched:
        torch.set_grad_enabled(switched["grad"] == "True")
    if "dtype" in switched:
        torch.set_default_dtype(getattr(torch, switched["dtype"].removeprefix("torch.")))


def frame_callback_setter(torch: Any) -> Callable[[Any], Any]:
    """Return the function that swaps Dynamo's callback for new frames. Unlike
    `torch.compiler.disable`, it does not import Dynamo. Every version since 2.0 has it."""
    return torch._C._dynamo.eval_frame.set_eval_frame


def tracing_test(torch: Any) -> Callable[[], bool]:
    """Return a function that is true only while Dynamo traces it. It is public since 2.3."""
    return getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None) or getattr(
        torch._utils, "is_compiling", bool
    )
