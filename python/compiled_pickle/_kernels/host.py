"""Whether kernels that were built on one host can run on this one. Torch does not check."""

import functools
import platform
import re
import sysconfig
from pathlib import Path
from typing import Any

from .._torch import inductor
from .._torch.inductor.libraries import gpu_architecture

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
    """Inductor builds with -march=native. Empty where the features cannot be read."""
    try:
        text = Path("/proc/cpuinfo").read_text()
    except OSError:
        return []
    listed = re.search(r"^(?:flags|Features)\s*:(.*)", text, re.MULTILINE)
    flags = listed[1].split() if listed else []
    return sorted(flag for flag in flags if not _NOT_INSTRUCTIONS.fullmatch(flag))


def this_host() -> dict[str, Any]:
    import torch

    return {
        "torch": f"{torch.__version__} ({torch.version.git_version})",
        "python": f"{sysconfig.get_config_var('SOABI')} on {platform.machine()}",
        "cpu": _cpu_features(),
    }


def misfit(built_on: dict[str, Any], gpus: set[str]) -> str | None:
    """Return why kernels from that host, for those GPUs, cannot run here, or None."""
    here = this_host()
    if not inductor.is_supported():
        return f"torch {here['torch']} is too old to load kernels"
    for part, name in (("torch", "torch"), ("python", "the Python ABI")):
        if built_on[part] != here[part]:
            return f"they were built for {name} {built_on[part]}, and this is {here[part]}"
    if not (built_on["cpu"] and here["cpu"]):
        return "the CPU's features can be compared on Linux only"
    if missing := sorted(set(built_on["cpu"]) - set(here["cpu"])):
        return f"this CPU lacks features that they may use: {' '.join(missing)}"
    if gpus and gpus != {found := gpu_architecture()}:
        return f"they were built for the GPU architecture {min(gpus)}, and here there is {found}"
    return None


def is_description(value: object) -> bool:
    """Whether a value from a file is one that `this_host` could have returned."""
    match value:
        case {"torch": str(), "python": str(), "cpu": list(features)}:
            return all(isinstance(feature, str) for feature in features)
    return False
