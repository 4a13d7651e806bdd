"""Sends a function of outside_transforms.py through a cache, and reports on its last line of output.

The argument is a JSON list of steps, which run in this one process. See `run` for their fields.
"""

import asyncio
import contextlib
import functools
import io
import json
import os
import sys
import threading
from pathlib import Path

import compiled_pickle
import datasets
import joblib
import multiprocess
import outside_transforms
import torch
from outside_transforms import apply

ROWS = range(4)
HOME = os.getcwd()


def source(name):
    if not os.path.exists(name):
        datasets.Dataset.from_dict({"n": list(ROWS), "name": [name] * 4}).save_to_disk(name)
    return datasets.load_from_disk(name)


def next_step(mapped):
    """Uses no PyTorch, so only its input's fingerprint can tell it to run again."""
    return list(mapped.map(lambda y: {"z": y}, input_columns="y")["z"])


def by_map(function, rows="rows", format=None, **options):
    dataset = source(rows).with_format(format)
    mapped = dataset.map(lambda n: {"y": apply(function, n)}, input_columns="n", **options)
    assert all(os.path.exists(each["filename"]) for each in mapped.cache_files)
    return next_step(mapped.with_format(None)), mapped._fingerprint


def by_formatter(function, rows="rows"):
    formatted = source(rows).with_transform(
        lambda batch: {"n": [apply(function, n) for n in batch["n"]]}
    )
    mapped = formatted.map(lambda row: {"y": row["n"]}, remove_columns=["n", "name"])
    return next_step(mapped.with_format(None)), mapped._fingerprint


def in_memory(function):
    dataset = datasets.Dataset.from_dict({"n": list(ROWS)})
    mapped = dataset.map(lambda row: {"y": apply(function, row["n"])})
    mapped.save_to_disk("saved")
    return next_step(datasets.load_from_disk("saved")), mapped._fingerprint


def by_filter(function, **options):
    kept = source("rows").filter(lambda row: str(row["n"]) in apply(function, row["n"]), **options)
    return next_step(kept.rename_column("n", "y")), kept._fingerprint


def generate(function, shards):
    for n in shards:
        yield {"y": apply(function, n)}


def by_generator(function, **options):
    made = datasets.Dataset.from_generator(
        functools.partial(generate, function),
        gen_kwargs={"shards": list(ROWS)},
        cache_dir="generated",
        **options,
    )
    return next_step(made), made._fingerprint


def by_joblib(function, shelve=False):
    cached = joblib.Memory("memory", verbose=0).cache(apply)
    call = (lambda *args: cached.call_and_shelve(*args).get()) if shelve else cached
    return [call(function, n) for n in ROWS], None


async def apply_later(function, n):
    await asyncio.sleep(0)
    return apply(function, n)


def by_coroutine(function):
    cached = joblib.Memory("memory", verbose=0).cache(apply_later)
    return [asyncio.run(cached(function, n)) for n in ROWS], None


def start_loop():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="loop", daemon=True)
    thread.loop = loop
    thread.start()


def run(
    name, cache="by_map", folder="", settings=None, write=None, mode=None, before="", **options
):
    """`write` gives files to write first, `before` code to run then, and `options` are for the cache."""
    os.chdir(os.path.join(HOME, folder))
    for path, text in (write or {}).items():
        Path(path).write_text(text)
    Path("ran.txt").write_text("")
    if start := options.pop("start", None):
        multiprocess.set_start_method(start, force=True)
    if name == "in_older_thread":
        start_loop()
    exec(before)
    function = getattr(outside_transforms, name)
    torch.set_default_dtype(torch.float64 if mode == "float64" else torch.float32)
    autocast = torch.autocast("cpu") if mode == "autocast" else contextlib.nullcontext()
    with compiled_pickle.configure(**settings or {}), autocast:
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            values, fingerprint = globals()[cache](function, **options)
        ran = sorted(map(int, Path("ran.txt").read_text().split()))
        direct = [repr(function(n)) for n in ROWS]
    if cache == "by_filter":
        direct = [n for n in ROWS if str(n) in direct[n]]
    said = [line for line in errors.getvalue().splitlines() if "compiled_pickle: " in line]
    return [values, direct, ran, fingerprint, said]


if __name__ == "__main__":
    print(json.dumps([run(**step) for step in json.loads(sys.argv[1])]))
