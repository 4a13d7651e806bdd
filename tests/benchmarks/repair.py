"""Times `compiled-pickle repair` on a 4 GB checkpoint, beside `cp` and `sync`.

python tests/benchmarks/repair.py [FOLDER with 10 GB free]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import child_arguments, duration, in_new_process, memory_mib, print_table

REPAIR = [sys.executable, "-m", "compiled_pickle", "repair"]


def write(kind, path):
    import torch
    from safetensors.torch import save_file

    block = torch.rand(2_500_000)
    state = {f"_orig_mod.layers.{index}.weight": block + index for index in range(400)}
    if kind == "safetensors":
        save_file(state, path)
    else:
        torch.save(state, path, _use_new_zipfile_serialization=kind == "zip")
    print("null")


def watch(command):
    """Seconds, and the most anonymous memory seen."""
    os.sync()
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, memory_mib("RssAnon", process.pid))
        time.sleep(0.005)
    assert process.returncode == 0
    return time.perf_counter() - start, peak


def main():
    rows = []
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as folder:
        source, target = Path(folder, "model"), Path(folder, "copy")
        start_up, imports = watch([*REPAIR, folder])
        for kind in ("zip", "legacy", "safetensors"):
            in_new_process(__file__, kind, source)
            copies, repairs = [], []
            for _ in range(2):
                copies.append(watch(["sh", "-c", 'cp "$0" "$1" && sync', source, target]))
                target.unlink()
                repairs.append(watch([*REPAIR, source, "--output", target]))
                target.unlink()
            copy, repair = min(copies)[0], min(repairs)[0] - start_up
            memory = max(peak for _, peak in repairs) - imports
            rows.append(
                [
                    kind,
                    duration(repair),
                    duration(copy),
                    f"{repair / copy:.2f}x",
                    f"{memory:.0f} MiB",
                ]
            )
    print_table(["4 GB", "repair", "cp and sync", "Ratio", "Extra anonymous memory"], rows)


if __name__ == "__main__":
    write(*child_arguments()) if child_arguments() else main()
