"""Times fingerprint() beside stock Datasets, joblib, dask and a plain read of the same bytes.

python tests/benchmarks/fingerprints.py [--chart docs/contributing/fingerprints.png]
"""

import argparse
import json
from pathlib import Path

from harness import (
    best_time,
    child_arguments,
    duration,
    extra_memory_mib,
    in_new_process,
    print_table,
)

OURS = ["fingerprint", "Hasher.hash"]
PEERS = ["Datasets", "joblib", "dask"]
WORK = ["BERT-base, float32", "BERT-base, bfloat16", "2,000 Linear layers", "A small function"]


def small_function(copies):
    import torch

    source = "def f(row):\n x = torch.tensor(row['ids'])\n" + " x = (x * SCALE).sum()\n" * copies
    namespace = {"__name__": "__main__", "torch": torch, "SCALE": 2}
    exec(source + " return {'total': x}", namespace)
    return namespace["f"]


def build(work, copies):
    import torch

    if work == "A small function":
        return small_function(copies)
    if work == "2,000 Linear layers":
        return torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(2000 * copies)))
    import copy

    import transformers

    model = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased")
    # The copies are in ordinary memory, where the loaded weights may be mapped from the file.
    model = model.to(getattr(torch, work.split()[-1]))
    return torch.nn.ModuleList(copy.deepcopy(model) for _ in range(copies))


def plain_read(model):
    """Sums the weights' bytes as float32 on torch's threads: no faster way to look at them all."""
    import torch

    views = [weight.detach().view(-1).view(torch.float32) for weight in model.parameters()]
    return lambda: [view.sum() for view in views]


def contender(name, value):
    if name in OURS:
        import compiled_pickle
    if name == "read":
        return plain_read(value)
    if name == "fingerprint":
        return lambda: compiled_pickle.fingerprint(value)
    if name == "joblib":
        from joblib import hash as digest
    elif name == "dask":
        from dask.base import tokenize as digest
    else:
        from datasets.fingerprint import Hasher

        digest = Hasher.hash
    return lambda: digest(value)


def measure(work, copies, *names):
    value = build(work, int(copies))
    if work == "A small function":  # joblib stores a function by its name alone
        names = [name for name in names if name != "joblib"]
    functions, memory = {}, {}
    for name in names:
        functions[name] = contender(name, value)
        memory[name] = extra_memory_mib(functions[name])
    # The quick contenders take turns, so that all meet the same noise.
    count = 1 if names[0] in PEERS else 10
    rounds = [{name: best_time(functions[name], 0.3) for name in names} for _ in range(count)]
    print(json.dumps({name: (min(r[name] for r in rounds), memory[name]) for name in names}))


def draw(results, path):
    from matplotlib import pyplot

    figure, plots = pyplot.subplots(1, len(WORK), figsize=(11, 2.6), layout="constrained")
    for plot, work in zip(plots, WORK, strict=True):
        names = [name for name in ["read", "fingerprint", *PEERS] if name in results[work]]
        times = [results[work][name][0] for name in names]
        colours = ["#1f6feb" if name in OURS else "#b0b7c0" for name in names]
        bars = plot.barh(names, times, color=colours)
        plot.bar_label(bars, map(duration, times), padding=3)
        plot.set(title=work, xlim=(0, max(times) * 1.45), xticks=[])
        plot.invert_yaxis()
        plot.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path)
    chart, results, larger = parser.parse_args().chart, {}, {}
    for work in WORK:
        read = ["read"] if "BERT" in work else []
        results[work] = in_new_process(__file__, work, 1, *OURS, *read)
        results[work] |= in_new_process(__file__, work, 1, *PEERS)
        larger[work] = in_new_process(__file__, work, 10, "fingerprint")["fingerprint"]

    names = [*OURS, *PEERS, "read"]
    rows = [[w, *(duration(r[n][0]) if n in r else "" for n in names)] for w, r in results.items()]
    print_table(["Time", *names], rows)
    rows = [
        [
            work,
            " / ".join(f"{found['Datasets'][0] / found[name][0]:.0f}x" for name in OURS),
            f"{found['fingerprint'][0] / found['read'][0]:.2f}x" if "read" in found else "",
            f"{found['fingerprint'][1]:.1f} ({found['Datasets'][1]:.0f})",
            f"{larger[work][0] / found['fingerprint'][0]:.1f}x, {larger[work][1]:.1f} MiB",
        ]
        for work, found in results.items()
    ]
    header = [
        "Faster than Datasets",
        "Time over a read",
        "Extra MiB (Datasets)",
        "Ten times the size",
    ]
    print_table(["Ratios", *header], rows)
    if chart:
        draw(results, chart)


if __name__ == "__main__":
    measure(*child_arguments()) if child_arguments() else main()
