"""The time of `import compiled_pickle`, beside that of wrapt, which it needs, and of dill.

python tests/benchmarks/import_time.py
"""

import subprocess
import sys

from harness import duration, print_table

ROUNDS = 20
PROGRAM = """
import sys, time
{before}
start = time.perf_counter()
import {name}
print(time.perf_counter() - start, sum(m.startswith("compiled_pickle") for m in sys.modules))
"""
CASES = {
    "`compiled_pickle`": ("compiled_pickle", ""),
    "wrapt": ("wrapt", ""),
    "dill": ("dill", ""),
    "`compiled_pickle`, after torch": ("compiled_pickle", "import torch"),
}


def once(name, before):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM.format(**locals())])
    return tuple(map(float, output.split()))


if __name__ == "__main__":
    rounds = [[once(*case) for case in CASES.values()] for _ in range(ROUNDS)]
    best = dict(zip(CASES, map(min, zip(*rounds, strict=True)), strict=True))
    rows = [
        [title, duration(seconds), f"{seconds / best['wrapt'][0]:.2f}x", f"{modules:.0f}"]
        for title, (seconds, modules) in best.items()
    ]
    print_table(["Import", "Time", "Over wrapt's", "Our modules"], rows)
