"""Measures what the import adds to a compilation for which nobody asks `skip_tracing`.

python tests/benchmarks/compile_time.py [--pairs N] [--rounds N] [MODEL...]

Two processes, with and without the package, compile the same model at once on one core, so that both
meet the same noise. The figure is the median of several such pairs. Inductor's caches are warm, which
is the case in which the share is largest.

Each round compiles from another depth of the stack. CPython maps and unmaps a block of its stack
whenever a call crosses into it, so at one fixed depth a few more frames can add or save several percent.
"""

import argparse
import gc
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import child_arguments, duration, memory_mib, print_table

sys.path.append(str(Path(__file__).parents[1] / "support"))

MODELS = ["MLP", "nn.TransformerEncoder", "BERT", "Llama"]
WARM_UP = 3


def at_depth(depth, function):
    return at_depth(depth - 1, function) if depth else function()


def compile_on_request(name, backend, side):
    if side == "with":
        import compiled_pickle  # noqa: F401
    import torch
    from replay_families import build

    model, inputs = build(name)
    torch.set_grad_enabled(False)
    for number, _ in enumerate(sys.stdin):
        torch.compiler.reset()
        gc.collect()
        if number == WARM_UP - 1:
            gc.freeze()  # or a full collection of the imports falls to one compilation in a few
        began = time.process_time()
        at_depth(number * 37 % 170, lambda: torch.compile(model, backend=backend)(**inputs))
        print(time.process_time() - began, memory_mib("VmRSS"), flush=True)


def together(*children):
    for child in children:
        child.stdin.write("\n")
        child.stdin.flush()
    return [tuple(map(float, child.stdout.readline().split())) for child in children]


def one_pair(name, backend, rounds):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, __file__, "--child", name, backend]
    with (
        subprocess.Popen([*command, "without"], **pipes) as stock,
        subprocess.Popen([*command, "with"], **pipes) as ours,
    ):
        pairs = [together(stock, ours) for _ in range(WARM_UP + rounds)][WARM_UP:]
    ratio = statistics.median(with_it[0] / without[0] for without, with_it in pairs)
    growth = (
        (last[1] - first[1]) * 1024 / (rounds - 1)
        for first, last in zip(pairs[0], pairs[-1], strict=True)
    )
    seconds = statistics.median(without[0] for without, _ in pairs)
    return seconds, ratio, *growth


def measure(name, backend, options):
    found = [one_pair(name, backend, options.rounds) for _ in range(options.pairs)]
    seconds, ratio, *growth = map(statistics.median, zip(*found, strict=True))
    low, high = (pick(each[1] for each in found) - 1 for pick in (min, max))
    cost = f"{ratio - 1:+.1%} ({low:+.1%} to {high:+.1%})"
    return [name, backend, duration(seconds), cost, *(f"{kib:.0f} KiB" for kib in growth)]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--pairs", type=int, default=5)
    options = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    header = ["Model", "Backend", "CPU time without", "With", "Growth without", "Growth with"]
    backends = ("eager", "inductor")
    print_table(header, [measure(m, b, options) for m in options.models for b in backends])


if __name__ == "__main__":
    if arguments := child_arguments():
        compile_on_request(*arguments)
    else:
        main()
