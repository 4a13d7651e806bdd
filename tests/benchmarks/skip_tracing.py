"""Times the first and later calls of a deployed model, with no compiler and empty caches.

python tests/benchmarks/skip_tracing.py [--rounds N] [--folder KEEP_FILES_HERE] [--cpu-time]
    [--without PEER] [MODEL...]

`torch.compiler.precompile` takes part from torch 2.16, and is left the compiler, which it needs.
"""

import argparse
import importlib
import json
import os
import re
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
#: The files that each way of starting needs.
FILES = {
    "eager": [],
    "skip_tracing": ["skip_tracing"],
    "kernels only": ["kernels only"],
    "AOTInductor": ["model.pt2"],
    "precompile": ["precompiled.py", "precompiled.cache"],
}
clock = time.process_time if os.environ.get("CPU_TIME") else time.perf_counter


def step(model, inputs):
    return model(**inputs)


def portable_guards(guards):
    """One of BERT's is on a global that is named by an address, and holds in no other process."""
    from torch._dynamo.precompile_package import default_guard_filter_fn

    kept = zip(guards, default_guard_filter_fn(guards), strict=True)
    return [is_kept and not re.search(r"_\d{9,}_c\d", guard.name) for guard, is_kept in kept]


def precompile(model, inputs, folder):
    """It takes a function of a module that can be imported. By default it refuses to save BERT,
    because of the guards that it has to drop."""
    import torch

    artifact, cache = (Path(folder, name) for name in FILES["precompile"])
    function = importlib.import_module("skip_tracing").step
    tracer = torch.compiler.precompile.DynamoTracer(
        guard_filter_fn=portable_guards, require_no_risky_drops=False
    )
    with torch.compiler.precompile.capture(
        function, artifact_path=artifact, cache_path=cache, tracer=tracer
    ) as call:
        call(model, inputs)


def loaded(start, model, folder):
    import torch

    files = [str(Path(folder, name)) for name in FILES[start]]
    if start == "eager":
        return model
    if start == "AOTInductor":
        return torch._inductor.aoti_load_package(*files)
    if start == "precompile":
        function = torch.compiler.precompile.load(*files)
        return lambda **inputs: function(model, inputs)
    import compiled_pickle

    return compiled_pickle.load_kernels(model, *files)


def has_precompile():
    import torch

    return hasattr(torch.compiler, "precompile")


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


def prepare(name, folder, start):
    import torch

    model, inputs = build(name)
    path = Path(folder, FILES[start][0])
    torch.set_grad_enabled(False)
    if start == "precompile":
        precompile(model, inputs, folder)
    elif start == "AOTInductor":
        exported = torch.export.export(model, (), inputs)
        torch._inductor.aoti_compile_and_package(exported, package_path=str(path))
    else:
        import compiled_pickle

        compiled = torch.compile(model)
        compiled(**inputs)
        compiled_pickle.save_kernels(compiled, path, skip_tracing=start == "skip_tracing")


def first_call(name, folder, start):
    """Return when the first result came, and how long it took from the built model."""
    import torch

    if start in ("skip_tracing", "kernels only"):
        import compiled_pickle  # noqa: F401
    model, inputs = build(name)
    began = clock()
    with torch.no_grad():
        loaded(start, model, folder)(**inputs)
    return time.time(), clock() - began


def later_calls(name, folder, *starts):
    """The contenders take turns in one process, so that all meet the same noise."""
    import compiled_pickle  # noqa: F401
    import torch

    model, inputs = build(name)
    contenders = {start: loaded(start, model, folder) for start in starts}
    contenders["a fresh compile"] = torch.compile(model)
    times = {start: [] for start in contenders}
    with torch.no_grad():
        for each in contenders.values():
            each(**inputs)
        end = time.perf_counter() + (2 if MODELS[name] is None else 10)
        while time.perf_counter() < end:
            for start, each in contenders.items():
                began = clock()
                each(**inputs)
                times[start].append(clock() - began)
    return {start: statistics.median(found) for start, found in times.items()}


def measure(name, folder, start):
    with tempfile.TemporaryDirectory() as empty:
        bare = {"TMPDIR": empty, "TORCHINDUCTOR_CACHE_DIR": f"{empty}/cache"}
        if start != "precompile":  # which does not load without a compiler
            bare["PATH"] = ""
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
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is shared")
    parser.add_argument("--without", action="append", default=[], choices=list(FILES)[2:])
    options = parser.parse_args()
    os.environ["CPU_TIME"] = "1" if options.cpu_time else ""
    absent = options.without + ([] if has_precompile() else ["precompile"])
    starts = [start for start in FILES if start not in absent]
    repeated = [start for start in starts if start != "kernels only"]
    first, whole, later, sizes = [], [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.models:
            folder = Path(options.folder or scratch, name)
            os.makedirs(folder, exist_ok=True)
            for start in starts:
                if not all((folder / file).exists() for file in FILES[start]):
                    in_new_process(__file__, "prepare", name, folder, start)
            taken = (sum((folder / file).stat().st_size for file in FILES[s]) for s in starts[1:])
            sizes.append([name, *(f"{size / 1000:,.0f} kB" for size in taken)])
            if not options.rounds:
                continue
            rounds = [[measure(name, folder, s) for s in starts] for _ in range(options.rounds)]
            by_start = dict(zip(starts, zip(*rounds, strict=True), strict=True))
            for at, table in enumerate((first, whole)):
                medians = {s: statistics.median(r[at] for r in by_start[s]) for s in starts}
                table.append(row(name, medians, "eager"))
            times = in_new_process(__file__, "later_calls", name, folder, *repeated)
            later.append(row(name, times, "a fresh compile"))
    print_table(["From loading to the first result", *starts], first)
    print_table(["From process start to the first result", *starts], whole)
    print_table(["Later calls", *repeated, "a fresh compile"], later)
    print_table(["Files", *starts[1:]], sizes)


if __name__ == "__main__":
    if arguments := child_arguments():
        actions = {each.__name__: each for each in (prepare, first_call, later_calls)}
        print(json.dumps(actions[arguments[0]](*arguments[1:])))
    else:
        main()
