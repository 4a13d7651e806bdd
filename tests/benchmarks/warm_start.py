"""Times process start to first result, with kept kernels and without.

python tests/benchmarks/warm_start.py [--device DEVICE] [--rounds N] [MODEL...]
"""

import argparse
import json
import os
import pickle
import sys
import tempfile
import time
from pathlib import Path

from harness import best_time, child_arguments, duration, in_new_process, print_table

MODELS = ["MLP", "branching", "MiniLM"]
STARTS = ["eager", "imports", "cold", "load_cache_artifacts", "keep_kernels", "load_kernels"]


def build(name):
    import torch

    if name == "MiniLM":
        import transformers

        model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
        return model, torch.randint(1000, (8, 64))
    if name == "branching":
        from kernel_models import Branching

        return Branching(), torch.rand(256, 4)
    nn = torch.nn
    if name == "encoder":  # needs no download
        layer = nn.TransformerEncoderLayer(256, 4, 1024, norm_first=True, batch_first=True)
        return nn.Sequential(layer, nn.LayerNorm(256), nn.Softmax(2)).eval(), torch.rand(8, 64, 256)
    return nn.Sequential(
        nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 8), nn.Softmax(1)
    ), torch.rand(32, 64)


def prepare(name, folder, device):
    import compiled_pickle
    import torch

    model, inputs = (value.to(device) for value in build(name))
    compiled = torch.compile(model)
    with torch.no_grad():
        compiled(inputs)
    compiled_pickle.save_kernels(compiled, Path(folder, "kernels"))
    for start in STARTS:
        value = model if start in ("eager", "imports", "load_kernels") else compiled
        Path(folder, start).write_bytes(pickle.dumps((value, inputs)))
    Path(folder, "keep_kernels").write_bytes(
        pickle.dumps((compiled_pickle.keep_kernels(compiled), inputs))
    )
    Path(folder, "artifacts").write_bytes(torch.compiler.save_cache_artifacts()[0])


def first_result(start, folder):
    programs = []
    sys.addaudithook(
        lambda event, args: event == "subprocess.Popen" and programs.append(str(args[1]))
    )
    import torch

    if start == "load_cache_artifacts":
        torch.compiler.load_cache_artifacts(Path(folder, "artifacts").read_bytes())
    model, inputs = pickle.loads(Path(folder, start).read_bytes())
    if start == "imports":  # what any start through torch.compile costs, with nothing traced
        torch.compile(torch.sin)
    if start == "load_kernels":
        import compiled_pickle

        model = compiled_pickle.load_kernels(model, Path(folder, "kernels"))

    def call():
        model(inputs)
        if inputs.is_cuda:
            torch.cuda.synchronize()

    with torch.no_grad():
        call()
        finished = time.time()
        builds = sum("g++" in program or "'-o'" in program for program in programs)
        return finished, builds, best_time(call)


def run(action, *arguments):
    """In a process whose caches and temp folder are empty."""
    with tempfile.TemporaryDirectory() as empty:
        return in_new_process(
            __file__,
            action,
            *arguments,
            TMPDIR=empty,
            TORCHINDUCTOR_CACHE_DIR=os.path.join(empty, "cache"),
            TRITON_CACHE_DIR=os.path.join(empty, "triton"),
            PYTHONPATH=os.pathsep.join([str(Path(__file__).parents[1] / "support"), *sys.path]),
        )


def measure(start, folder):
    began = time.time()
    finished, compiler_runs, steady = run("start", start, folder)
    return finished - began, compiler_runs, steady


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    options, rows = parser.parse_args(), []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            run("prepare", name, folder, options.device)
            rounds = [[measure(start, folder) for start in STARTS] for _ in range(options.rounds)]
            found = dict(zip(STARTS, map(min, zip(*rounds, strict=True)), strict=True))
            added = (
                Path(folder, "keep_kernels").stat().st_size - Path(folder, "cold").stat().st_size
            )
        warm, cold = found["keep_kernels"], found["cold"]
        rows.append(
            [
                name,
                *(f"{duration(seconds)} ({runs})" for seconds, runs, _ in found.values()),
                f"{cold[0] / warm[0]:.1f}x",
                f"{warm[0] / found['eager'][0]:.1f}x",
                f"{warm[2] / cold[2]:.2f}x",
                f"{added // 1000} kB",
            ]
        )
    ratios = [
        "Faster than cold",
        "Time over eager",
        "Steady call over cold's",
        "Added to the pickle",
    ]
    print_table(["Start (compiler runs)", *STARTS, *ratios], rows)


if __name__ == "__main__":
    if arguments := child_arguments():
        print(json.dumps({"prepare": prepare, "start": first_result}[arguments[0]](*arguments[1:])))
    else:
        main()
