"""What the benchmarks share: a new process for each contender, and a Markdown table."""

import compileall
import json
import os
import subprocess
import sys
import time
from pathlib import Path

# An installed package has its bytecode, but a checkout under PYTHONDONTWRITEBYTECODE may not.
if sys.argv[1:2] != ["--child"]:
    compileall.compile_dir(Path(__file__).parents[2] / "python", quiet=1)


def in_new_process(script, *arguments, **environment):
    """Runs `script --child arguments...`, and returns the JSON on its last line."""
    done = subprocess.run(
        [sys.executable, script, "--child", *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    if done.returncode != 0:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def child_arguments():
    return sys.argv[2:] if sys.argv[1:2] == ["--child"] else None


def best_time(function, seconds=1.0):
    """The shortest of at least three calls, or of as many as fit."""
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def memory_mib(field, pid="self"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(field)), 0)


def extra_memory_mib(function):
    """How far resident memory rises above its present level during a call."""
    Path("/proc/self/clear_refs").write_text("5")
    before = memory_mib("VmRSS")
    function()
    return max(memory_mib("VmHWM") - before, 0)


def duration(seconds):
    scale, unit = next(u for u in ((1, "s"), (1e-3, "ms"), (0, "µs")) if seconds >= u[0])
    return f"{float(f'{seconds / (scale or 1e-6):.3g}'):g} {unit}"


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)
