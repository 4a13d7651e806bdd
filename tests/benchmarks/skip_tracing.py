"""Times the first and later calls of a deployed model, with no compiler and empty caches.

python tests/benchmarks/skip_tracing.py [--rounds N] [--folder KEEP_FILES_HERE] [MODEL...]
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from harness import child_arguments, duration, in_new_process, print_table

MODELS = {
    "MLP": None,
    "BERT-base": ("AutoModel", "google-bert/bert-base-uncased"),
    "distilgpt2": ("AutoModelForCausalLM", "distilbert/distilgpt2"),
}
STARTS = ["eager", "skip_tracing", "kernels only", "AOTInductor"]


def build(name):
    import torch

    torch.manual_seed(0)
    if MODELS[name] is None:
        nn = torch.nn
        layers = nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 8), nn.Softmax(1)
        return nn.Sequential(*layers).eval(), {"input": torch.rand(32, 64)}
    import transformers

    kind, repository = MODELS[name]
    model = getattr(transformers, kind).from_pretrained(repository)
    model.config.use_cache = False  # torch.export cannot return a cache
    return model, {"input_ids": torch.randint(1000, (1, 64))}


def prepare(name, folder):
    import compiled_pickle
    import torch

    model, inputs = build(name)
    with torch.no_grad():
        compiled = torch.compile(model)
        compiled(**inputs)
        compiled_pickle.save_kernels(compiled, Path(folder, "kernels only"))
        compiled_pickle.save_kernels(compiled, Path(folder, "skip_tracing"), skip_tracing=True)
        exported = torch.export.export(model, (), inputs)
        torch._inductor.aoti_compile_and_package(exported, package_path=f"{folder}/model.pt2")


def first_call(name, folder, start):
    """Return when the first result came, and how long it took from the built model."""
    import torch

    if start not in ("eager", "AOTInductor"):
        import compiled_pickle
    model, inputs = build(name)
    began = time.time()
    if start == "AOTInductor":
        model = torch._inductor.aoti_load_package(f"{folder}/model.pt2")
    elif start != "eager":
        model = compiled_pickle.load_kernels(model, Path(folder, start))
    with torch.no_grad():
        model(**inputs)
    return (finished := time.time()), finished - began


def later_calls(name, folder):
    """The contenders take turns in one process, so that all meet the same noise."""
    import compiled_pickle
    import torch

    model, inputs = build(name)
    contenders = {
        "eager": model,
        "skip_tracing": compiled_pickle.load_kernels(model, Path(folder, "skip_tracing")),
        "compile": torch.compile(model),
        "AOTInductor": torch._inductor.aoti_load_package(f"{folder}/model.pt2"),
    }
    times = {start: [] for start in contenders}
    with torch.no_grad():
        for each in contenders.values():
            each(**inputs)
        end = time.perf_counter() + (2 if MODELS[name] is None else 10)
        while time.perf_counter() < end:
            for start, each in contenders.items():
                began = time.perf_counter()
                each(**inputs)
                times[start].append(time.perf_counter() - began)
    return {start: statistics.median(found) for start, found in times.items()}


def measure(name, folder, start):
    with tempfile.TemporaryDirectory() as empty:
        bare = {"TMPDIR": empty, "TORCHINDUCTOR_CACHE_DIR": f"{empty}/cache", "PATH": ""}
        began = time.time()
        finished, seconds = in_new_process(
            __file__, "first_call", name, folder, start, HF_HUB_OFFLINE="1", **bare
        )
    return seconds, finished - began


def row(name, times, against):
    return [name, *(f"{duration(t)} ({t / times[against]:.2f}x)" for t in times.values())]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="keep what is compiled here, for the next run")
    options = parser.parse_args()
    first, whole, later = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.models:
            folder = Path(options.folder or scratch, name)
            if not (folder / "model.pt2").exists():
                os.makedirs(folder, exist_ok=True)
                in_new_process(__file__, "prepare", name, folder)
            if not options.rounds:
                continue
            rounds = [[measure(name, folder, s) for s in STARTS] for _ in range(options.rounds)]
            by_start = dict(zip(STARTS, zip(*rounds, strict=True), strict=True))
            for at, table in enumerate((first, whole)):
                medians = {s: statistics.median(r[at] for r in by_start[s]) for s in STARTS}
                table.append(row(name, medians, "eager"))
            later.append(
                row(name, in_new_process(__file__, "later_calls", name, folder), "compile")
            )
    print_table(["From loading to the first result", *STARTS], first)
    print_table(["From process start to the first result", *STARTS], whole)
    print_table(["Later calls", "eager", "skip_tracing", "a fresh compile", "AOTInductor"], later)


if __name__ == "__main__":
    if arguments := child_arguments():
        actions = {each.__name__: each for each in (prepare, first_call, later_calls)}
        print(json.dumps(actions[arguments[0]](*arguments[1:])))
    else:
        main()
