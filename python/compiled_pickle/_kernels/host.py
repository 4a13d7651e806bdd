"""Whether kernels that were built on one host can run on this one. Torch does not check."""

import functools
import platform
import re
import sysconfig
from collections.abc import Set
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import inductor
from .envelope import has_fields
from .inductor import gpus, libraries, processor
from .inductor.notes import Graph

if TYPE_CHECKING:
    from .bundle import Stored

_CPU_INFO = Path("/proc/cpuinfo")

#: Flags in /proc/cpuinfo that name no instruction a compiler would emit. Any other one counts.
_NOT_INSTRUCTIONS = re.compile(
    r"""hypervisor|ht|nopl|up|pti|smep|smap|pku|ospke|umip|x2apic|ext?apic|extd_apicid|xtopology
    |topoext|cpuid(_fault)?|rep_good|erms|fsr[mcs]|.*tsc(_.*)?|aperfmperf|arat|.*pcid.*|pdpe1gb|la57
    |ibrs.*|ibpb.*|stibp|ssbd|md_clear|flush_l1d|arch_.*|perf.*|hwp.*|.*vmx.*|svm.*|ept.*|npt|vpid
    |nrip_save|vmmcall|cmp_legacy|cr8_legacy|osvw|tpr_shadow|flexpriority|vnmi|cqm.*|cat_l\d|mba
    |rdt_a|ss|monitor|ida|pln|pts|dtherm|acpi|tm2?|pbe|est|bus_lock_detect|user_shstk|ibt""",
    re.VERBOSE,
)


@functools.cache
def _cpu_features() -> list[str]:
    """Return what Inductor's -march=native may use, or nothing if that cannot be read."""
    try:
        text = _CPU_INFO.read_text()
    except OSError:
        return []
    listed = re.search(r"^(?:flags|Features)\s*:(.*)", text, re.MULTILINE)
    flags = listed[1].split() if listed else []
    if "amx_tile" in flags and not processor.enable_amx():  # Inductor then builds without it
        flags = [flag for flag in flags if not flag.startswith("amx")]
    return sorted(flag for flag in flags if not _NOT_INSTRUCTIONS.fullmatch(flag))


def this_host() -> dict[str, Any]:
    import torch

    features = _cpu_features()
    described: dict[str, Any] = {
        "torch": f"{torch.__version__} ({torch.version.git_version})",
        "python": f"{sysconfig.get_config_var('SOABI')} on {platform.machine()}",
        "cpu": features,
    }
    if "sve" in features:
        described["sve_bits"] = processor.sve_bits()
    return described


def is_description(value: Any) -> bool:
    """Whether a value from a file is one that `this_host` could have returned."""
    if not has_fields(value, torch=str, python=str, cpu=list):
        return False
    return all(type(each) is str for each in value["cpu"]) and type(value.get("sve_bits", 0)) is int


def _cpu_misfit(built_on: dict[str, Any], here: dict[str, Any]) -> str | None:
    if not (built_on["cpu"] and here["cpu"]):
        return "the CPU's features can be compared on Linux only"
    if missing := sorted(set(built_on["cpu"]) - set(here["cpu"])):
        return f"this CPU lacks features that they may use: {' '.join(missing)}"
    if "sve" in built_on["cpu"]:
        if not (bits := built_on.get("sve_bits")):
            return "they may use SVE, and their vector length was not recorded"
        if bits != here["sve_bits"]:
            return f"they were built for SVE vectors of {bits} bits, and not {here['sve_bits']}"
    return None


def misfit(
    built_on: dict[str, Any], architectures: Set[str] = frozenset(), *, uses_cpu: bool = True
) -> str | None:
    """Return why kernels from that host, for GPUs of those kinds, cannot run here, or None.

    This touches no device, so whether a GPU is the right one is left to `gpu_misfit`.
    """
    import torch

    here = this_host()
    if not inductor.is_supported():
        return f"torch {here['torch']} is too old to load kernels"
    for part, name in (("torch", "torch"), ("python", "the Python ABI")):
        if built_on[part] != here[part]:
            return f"they were built for {name} {built_on[part]}, and this is {here[part]}"
    if uses_cpu and (reason := _cpu_misfit(built_on, here)):
        return reason
    if any("/" in gpu for gpu in architectures) and not torch.backends.cuda.is_built():
        wanted = min(architectures)
        return f"they were built for the GPU architecture {wanted}, and this torch has no CUDA"
    return None


def gpu_misfit(built: "Graph | Stored", here: Graph) -> str | None:
    """Compare what torch's cache keys hold of a GPU, apart from its index."""
    if built.gpu != here.gpu:
        return f"they were built for the GPU architecture {built.gpu}, and here there is {here.gpu}"
    if built.gpu_name != here.gpu_name:
        name = built.gpu_name or "a GPU whose name was not recorded"
        return f"they were built for {name}, and here there is {here.gpu_name}"
    if built.triton != here.triton:
        return f"they were built with Triton {built.triton}, and this is {here.triton}"
    return None


def misfit_with_visible_gpus(built: "Stored") -> str | None:
    """Return why no GPU of this host will do, or None. This initialises CUDA."""
    try:
        found = [libraries.for_gpu(Graph("", False, 0), device) for device in gpus.visible()]
    except RuntimeError as error:
        return f"this host's GPUs cannot be examined: {error}"
    reasons = [gpu_misfit(built, here) for here in found]
    if not reasons:
        return f"they were built for the GPU architecture {built.gpu}, and here there is no GPU"
    return None if None in reasons else reasons[0]
