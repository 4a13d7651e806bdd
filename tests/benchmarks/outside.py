"""What observing a run's outside inputs costs, and checking them before a hit.

python tests/benchmarks/outside.py [passages] [paths] [texts] [hit] [between]

The host's noise is larger than 3% of a run. So where a library does the work, its time is taken
out, and a cost is the rise in the rest over the whole time of the run with `observe=False`.
"""

import contextlib
import functools
import io
import json
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import embedders
from harness import best_time, child_arguments, duration, in_new_process, print_table

FILES = 100_000
ROUNDS = 10
RUNS = {
    "passages": "MiniLM, loaded lazily, on 512 passages",
    "paths": "One small file a row, for 100,000 rows",
    "texts": "Tokenizing 50,000 passages",
}
MODES = {"unobserved": {"observe": False}, "observed": {"row_cache_size": 0}, "default": {}}


@functools.cache
def minilm():
    return embedders.Embedder()


def clocks():
    return time.perf_counter(), time.process_time()


def timed(function, argument):
    """It prints its times, as a variable that gathered them would be state of the transform's."""
    start, result = clocks(), function(argument)
    print(*(end - began for began, end in zip(start, clocks(), strict=True)))
    return result


def embed(batch):
    return timed(minilm(), batch)


def read(row, scale):
    with open(row["path"]) as file:
        return {"size": len(file.read())}


def transform(name):
    import datasets
    import torch
    from transformers import AutoTokenizer

    rows = datasets.load_from_disk(name)
    if name == "passages":
        return functools.partial(rows.map, embed, batched=True, batch_size=32)
    if name == "texts":
        tokenizer = AutoTokenizer.from_pretrained(embedders.MINILM)
        return functools.partial(
            rows.map, lambda batch: timed(tokenizer, batch["text"]), batched=True
        )
    return functools.partial(rows.map, read, fn_kwargs={"scale": torch.ones(1)})


def first_run(name, mode):
    import compiled_pickle
    import datasets
    import transformers.models.bert.modeling_bert  # noqa: F401

    compiled_pickle.configure(**MODES[mode])
    run = transform(name)
    datasets.load_from_disk(name).cleanup_cache_files()
    shutil.rmtree("cache", ignore_errors=True)
    with contextlib.redirect_stdout(lines := io.StringIO()):
        start = clocks()
        run()
        whole = [end - began for began, end in zip(start, clocks(), strict=True)]
    times = list(map(float, lines.getvalue().split()))
    return [*whole, whole[0] - sum(times[::2]), whole[1] - sum(times[1::2])]


def hit():
    import compiled_pickle  # noqa: F401
    import datasets

    run, paths = transform("paths"), list(datasets.load_from_disk("paths")["path"])
    run()
    return best_time(run), best_time(lambda: all(map(os.stat, paths)))


def between_runs():
    """A fork that makes a run, and so has the hooks, takes turns with one that has no import, on
    one core."""
    import datasets
    import pyarrow

    paths = list(datasets.load_from_disk("paths")["path"][:2000])
    calls = "`os.stat`", "`open`", "`open` in native code"

    ways = os.stat, lambda path: open(path, "rb").close(), lambda p: pyarrow.OSFile(p).close()

    def serve(parent, is_ours):
        if is_ours:
            import compiled_pickle  # noqa: F401

            small = datasets.load_from_disk("paths").select(range(2))
            small.map(lambda row: read(row, None), load_from_cache_file=False)
        while parent.recv():
            parent.send([best_time(lambda way=way: list(map(way, paths)), 0) for way in ways])

    def one_pair():
        fork = multiprocessing.get_context("fork")
        pipes = [fork.Pipe() for _ in range(2)]
        for is_ours, (_, theirs) in enumerate(pipes):
            fork.Process(target=serve, args=(theirs, is_ours)).start()
        turns = [[mine.send(True) or mine.recv() for mine, _ in pipes] for _ in range(40)]
        for mine, _ in pipes:
            mine.send(False)
        return [statistics.median(b[n] / a[n] for a, b in turns) for n in range(len(ways))]

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    pairs = [one_pair() for _ in range(ROUNDS)]
    return dict(zip(calls, map(statistics.median, zip(*pairs, strict=True)), strict=True))


def prepare():
    import datasets

    datasets.Dataset.from_dict({"text": embedders.passages(512)}).save_to_disk("passages")
    datasets.Dataset.from_dict({"text": embedders.passages(50_000)}).save_to_disk("texts")
    paths = [Path(f"files/{index // 1000}/{index}.txt").absolute() for index in range(FILES)]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{index:200}")
    datasets.Dataset.from_dict({"path": list(map(str, paths))}).save_to_disk("paths")


def costs(name):
    modes = list(MODES)[: 2 if name == "texts" else 3]
    rounds = [
        [in_new_process(__file__, "first_run", name, x) for x in modes] for _ in range(ROUNDS)
    ]
    base, *others = ([*map(min, zip(*x, strict=True))] for x in zip(*rounds, strict=True))
    shares = [
        ", ".join(f"{(x[n + 2] - base[n + 2]) / base[n]:+.1%}" for n in (0, 1)) for x in others
    ]
    return [RUNS[name], duration(base[0]), shares[0], shares[-1]]


def main(parts):
    for name in filter(parts.__contains__, RUNS):
        header = ["First run", "`observe=False`", "`row_cache_size=0`: wall, CPU", "By default"]
        print_table(header, [costs(name)])
    if "hit" in parts:
        checked, stat = in_new_process(__file__, "hit")
        header = [f"A hit on {FILES:,} files", "`os.stat` on each", "Ratio"]
        print_table(header, [[duration(checked), duration(stat), f"{checked / stat:.2f}x"]])
    if "between" in parts:
        ratios = in_new_process(__file__, "between_runs")
        row = ["", *(f"{x:.2f}x" for x in ratios.values())]
        print_table(["Between runs, over stock", *ratios], [row])


if __name__ == "__main__":
    if arguments := child_arguments():
        print(json.dumps(globals()[arguments[0]](*arguments[1:])))
    else:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ["HF_DATASETS_CACHE"] = f"{folder}/cache"
            os.environ["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"
            prepare()
            main(sys.argv[1:] or [*RUNS, "hit", "between"])
