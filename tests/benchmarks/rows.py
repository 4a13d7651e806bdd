"""What reusing rows saves and costs: on MiniLM, and on millions of rows.

python tests/benchmarks/rows.py [minilm] [large]
"""

import contextlib
import ctypes
import functools
import io
import json
import os
import statistics
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

import embedders
from harness import child_arguments, duration, in_new_process, memory_mib, print_table

PASSAGES = 5000


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def saved(**columns):
    import datasets

    datasets.Dataset.from_dict(columns).save_to_disk(folder := uuid.uuid4().hex, num_shards=1)
    return datasets.load_from_disk(folder)


def stored_bytes():
    return sum(path.stat().st_size for path in Path().rglob("*.calls"))


class Timed(embedders.Embedder):
    """The time outside the model is a cache's cost, which the host's noise would hide."""

    def encode(self, texts):
        start = time.perf_counter()
        vectors = super().encode(texts)
        print("model", time.perf_counter() - start)
        return vectors


def minilm(contender, size):
    run, size = embedders.mapper(contender, Timed()), int(size)
    rows = saved(text=embedders.passages(PASSAGES))
    longer = saved(text=embedders.passages(PASSAGES + PASSAGES // 100))
    with contextlib.redirect_stdout(lines := io.StringIO()):
        found = {"first": timed(run, rows, batch_size=size), "bytes": stored_bytes()}
    found["model"] = sum(float(line.split()[1]) for line in lines.getvalue().splitlines())
    if contender != "stock":
        found["appended"] = timed(run, longer, batch_size=size)
    for other in (1, 32, 1000) if contender not in ("stock", "ours") else ():
        found[f"shuffled {other}"] = timed(run, rows.shuffle(other), batch_size=other)
    return found


def peak_anonymous_mib(function):
    """Mapped files are left out. A thread samples it, and so this call is not timed."""
    import pyarrow

    pyarrow.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    before, is_done = memory_mib("RssAnon"), threading.Event()
    status, peak = os.open("/proc/self/status", os.O_RDONLY), [before]

    def sample():
        while not is_done.wait(0.005):
            peak.append(int(os.pread(status, 4096, 0).split(b"RssAnon:")[1].split()[0]) / 1024)

    (thread := threading.Thread(target=sample)).start()
    function()
    is_done.set()
    thread.join()
    return max(peak) - before


def spread(batch, width, weight):
    import numpy

    return {"y": numpy.repeat(numpy.float32(batch["n"])[:, None], width, 1) * weight.item()}


def large(count, width, way):
    import compiled_pickle
    import datasets
    import numpy
    import torch

    count, width = int(count), int(width)
    function = functools.partial(spread, width=width, weight=torch.ones(1))
    function = function if way == "batches" else compiled_pickle.rowwise(function)
    result = saved(n=numpy.arange(count)).map(function, batched=True)

    def again():
        rows = saved(n=numpy.arange(count))
        rows = rows.shuffle(0).flatten_indices() if way == "shuffled" else rows
        return lambda: rows.map(function, batched=True) and rows.cleanup_cache_files()

    def copy(path):
        source = datasets.Dataset.from_file(result.cache_files[0]["filename"])
        with datasets.arrow_writer.ArrowWriter(features=source.features, path=path) as writer:
            for table in source.with_format("arrow").iter(1000):
                writer.write_table(table)
            writer.finalize()

    def copy_to_cache_file():
        """Datasets writes over a temporary file, which ext4 sends to the disk as it is closed."""
        with tempfile.NamedTemporaryFile(dir=".") as file:
            copy(file.name)

    def copy_to_new_file():
        copy("copy.arrow")
        os.remove("copy.arrow")

    def on_idle_disk(function):
        os.sync()
        return timed(function)

    memory = peak_anonymous_mib(again())
    rounds = [
        [on_idle_disk(each) for each in (again(), copy_to_cache_file, copy_to_new_file)]
        for _ in range(3)
    ]
    return [*map(statistics.median, zip(*rounds, strict=True)), memory]


def measured(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        return in_new_process(__file__, folder, *arguments, HF_DATASETS_CACHE=folder)


def report_minilm():
    cases = [(name, 32) for name in embedders.CONTENDERS] + [("ours", 1000)]
    table = []
    for name, size in cases:
        found = measured("minilm", name, size)
        shares = {key: f"{value / found['first']:.1%}" for key, value in found.items()}
        shuffled = [shares[key] for key in found if key.startswith("shuffled")]
        row = [embedders.CONTENDERS[name], str(size), duration(found["first"])]
        row += [f"{1 - found['model'] / found['first']:.1%}", shares.get("appended", "")]
        size_ratio = f"{found['bytes'] / (PASSAGES * 384 * 4):.2f}x" * bool(found["bytes"])
        table.append([*row, ", ".join(shuffled), size_ratio])
    header = ["", "Batch", "First run", "Outside the model", "1% appended"]
    print_table([*header, "Shuffled, in batches of 1, 32, 1,000", "Stored size"], table)


def report_large():
    table = []
    for count, width, way in (
        (10**6, 384, "batches"),
        (10**6, 384, "rowwise"),
        (10**6, 384, "shuffled"),
        (10**6, 2, "rowwise"),
        (10**7, 2, "rowwise"),
    ):
        reuse, *copies, memory = measured("large", count, width, way)
        row = [f"{count:,} of {width} floats, {way}", duration(reuse)]
        row += [f"{reuse / each:.1f}x ({duration(each)})" for each in copies]
        table.append([*row, f"{memory * 2**20 / count:.0f}"])
    header = ["Rows, all reused", "`map`", "Over a copy to a cache file", "To a new file"]
    print_table([*header, "Bytes of memory a row"], table)


if __name__ == "__main__":
    if arguments := child_arguments():
        os.chdir(arguments[0])
        os.environ["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"
        print(json.dumps({"minilm": minilm, "large": large}[arguments[1]](*arguments[2:])))
    else:
        for part in sys.argv[1:] or ("minilm", "large"):
            {"minilm": report_minilm, "large": report_large}[part]()
