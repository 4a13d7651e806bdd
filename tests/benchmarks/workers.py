"""Times `Dataset.map` with workers that read every weight, and sums the memory that they add.

python tests/benchmarks/workers.py [--large] [--spawn]
"""

import functools
import json
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

from harness import child_arguments, duration, in_new_process, print_table

ROUNDS = 3
MODEL = None


def build(name):
    import torch

    if name == "BERT-base":
        import transformers

        return transformers.BertModel(transformers.BertConfig()).eval()
    layers = [
        torch.nn.utils.skip_init(torch.nn.Linear, 4096, 4096) for _ in range(15 * int(name[0]))
    ]
    model = torch.nn.Sequential(*layers).requires_grad_(False)
    for weight in model.parameters():
        weight.fill_(0.5)
    return model


def read_weights(row, model):
    total = sum(float(weight.detach().sum()) for weight in model.parameters())
    if folder := os.environ.get("MEETING"):  # stay until the memory has been measured
        Path(folder, str(os.getpid())).touch()
        while not Path(folder, "measured").exists():
            time.sleep(0.02)
    return {"total": total}


def read_global(row):
    return read_weights(row, MODEL)


class Reader:
    def __init__(self, model):
        self.model = model

    def __call__(self, row):
        return read_weights(row, self.model)


def transform(shape, model):
    global MODEL
    if shape == "global":
        MODEL = model
        return {"function": read_global}
    return {
        "object": {"function": Reader(model)},
        "closure": {"function": lambda row: read_weights(row, model)},
        "partial": {"function": functools.partial(read_weights, model=model)},
        "fn_kwargs": {"function": read_weights, "fn_kwargs": {"model": model}},
    }[shape]


def used_mib():
    """The proportional set sizes of this process and its children, and of any file in RAM the part
    that none of them has mapped."""
    tasks = Path("/proc/self/task").glob("*/children")
    processes = ["self", *(child for task in tasks for child in task.read_text().split())]
    kib = 0
    for process in processes:
        lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()[1:]
        fields = {line.split(":")[0]: int(line.split()[1]) for line in lines}
        kib += fields["Pss"] - fields["Pss_Shmem"]
    for link in Path("/proc/self/fd").iterdir():
        if link.exists() and "memfd:" in os.readlink(link):
            kib += link.stat().st_blocks // 2
    return kib / 1024


def extra_memory(run, workers):
    found = []
    with tempfile.TemporaryDirectory() as folder:

        def measure():
            while len(os.listdir(folder)) < workers:
                time.sleep(0.02)
            found.append(used_mib())
            Path(folder, "measured").touch()

        os.environ["MEETING"] = folder
        before = used_mib()
        threading.Thread(target=measure, daemon=True).start()
        run()
    return found[0] - before


def measure(library, name, shapes, workers, method):
    if library == "ours":
        import compiled_pickle  # noqa: F401
    import datasets
    import multiprocess

    multiprocess.set_start_method(method, force=True)
    datasets.disable_progress_bars()
    workers, model, results = int(workers), build(name), {}
    rows = datasets.Dataset.from_dict({"n": range(workers)})
    for shape in shapes.split(","):
        # A given fingerprint keeps hashing, which differs between the libraries, out of the time.
        run = functools.partial(
            rows.map, **transform(shape, model), num_proc=workers, new_fingerprint="given"
        )
        times = []
        for _ in range(ROUNDS if library == "ours" or shape == "global" else 1):
            start = time.perf_counter()
            totals = run()["total"][:]
            times.append(time.perf_counter() - start)
        assert len(set(totals)) == 1 and totals[0]
        results[shape] = min(times), extra_memory(run, workers)
        del os.environ["MEETING"]
    return results


def main():
    held = "object,closure,partial,fn_kwargs"
    if "--large" in sys.argv:  # stock would need 20 GB or more
        runs = [("ours", f"{size} GB", "global,object", 4, "fork") for size in (1, 2, 4)]
        runs += [
            ("ours", "4 GB", "global,object", 8, "fork"),
            ("ours", "4 GB", "object", 4, "spawn"),
        ]
    elif "--spawn" in sys.argv:
        runs = [(library, "BERT-base", "object", 4, "spawn") for library in ("stock", "ours")]
    else:
        runs = [
            ("stock", "BERT-base", "global,object", 4, "fork"),
            ("ours", "BERT-base", f"global,{held}", 4, "fork"),
            ("ours", "BERT-base", "global,object", 8, "fork"),
        ]
    table = []
    for run in runs:
        library, name, _, workers, method = run
        results = in_new_process(__file__, *run, OMP_NUM_THREADS="1")
        for shape, (seconds, mib) in results.items():
            ratio = f"{seconds / results['global'][0]:.2f}x" if "global" in results else ""
            row = [name, f"{workers}, {method}", library, shape, duration(seconds), ratio]
            table.append([*row, f"{mib:.0f} MiB"])
    header = ["Model", "Workers", "Library", "Held as", "Time", "Over global", "Extra memory"]
    print_table(header, table)


if __name__ == "__main__":
    if arguments := child_arguments():
        print(json.dumps(measure(*arguments)))
    else:
        main()
