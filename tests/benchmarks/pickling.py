"""Times pickles that hold nothing compiled, with and without the import.

python tests/benchmarks/pickling.py
"""

import contextlib
import importlib
import os
import statistics
import subprocess
import sys
import time

from harness import child_arguments, print_table

LIBRARIES = ["pickle", "cloudpickle", "dill"]
WORK = ["50,000 instances", "10,000 rows of plain data", "300 Linear layers"]
PAIRS = 3
SECONDS = 4


class Point:
    def __init__(self, x):
        self.x, self.y = x, -x


def serve(mode):
    """Times one `dumps` for each line of its input."""
    if mode == "imported":
        import compiled_pickle  # noqa: F401
    import torch

    libraries = list(map(importlib.import_module, LIBRARIES))
    torch.compile(len, backend="eager")  # so that every hook is in place
    values = [
        [Point(index) for index in range(50_000)],
        [{"id": n, "text": str(n), "tags": [n]} for n in range(10_000)],
        torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(300))),
    ]
    for line in sys.stdin:
        work, library = map(int, line.split())
        start = time.perf_counter()
        libraries[library].dumps(values[work])
        print(time.perf_counter() - start, flush=True)


def ask(child, work, library):
    print(work, library, file=child.stdin, flush=True)
    return float(child.stdout.readline())


def ratio(children, work, library):
    """The processes take turns, so that all meet the same noise."""
    rounds, end = [], time.perf_counter() + SECONDS
    while len(rounds) < 8 or time.perf_counter() < end:
        rounds.append([ask(child, work, library) for child in children])
    ratios = (times[at + 1] / times[at] for times in rounds for at in range(0, len(times), 2))
    return f"{statistics.median(ratios):.2f}x"


def main():
    os.sched_setaffinity(
        0, [min(os.sched_getaffinity(0))]
    )  # cores differ in speed on a shared host
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        commands = [[sys.executable, __file__, "--child", m] for m in ("stock", "imported") * PAIRS]
        children = [stack.enter_context(subprocess.Popen(each, **pipes)) for each in commands]
        rows = [
            [name, *(ratio(children, work, library) for library in range(len(LIBRARIES)))]
            for work, name in enumerate(WORK)
        ]
    print_table(["Time over stock", *LIBRARIES], rows)


if __name__ == "__main__":
    serve(*child_arguments()) if child_arguments() else main()
