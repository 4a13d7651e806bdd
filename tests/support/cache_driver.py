"""The end of each program in tests/programs/caches: it sends three batches through one cache.

The batches are a first split, a second, and the first again, as in a notebook.
"""

import json
import os
import sys

import datasets
import joblib


def _split(numbers):
    folder = f"rows {numbers}"
    if not os.path.exists(folder):
        datasets.Dataset.from_dict({"x": numbers}).save_to_disk(folder)
    return datasets.load_from_disk(folder)


def _through(cache, transform, keeps, generate, numbers):
    if cache == "direct":
        return [transform({"x": x})["y"] for x in numbers]
    if cache == "joblib":
        cached = joblib.Memory("joblib", verbose=0).cache(generate)
        return [row["y"] for row in cached(numbers)]
    if cache == "from_generator":
        rows = datasets.Dataset.from_generator(
            generate, gen_kwargs={"numbers": numbers}, cache_dir="generated"
        )
        return list(rows["y"])
    if cache == "filter":
        return len(_split(numbers).filter(keeps))
    if cache == "direct filter":
        return sum(keeps({"x": x}) for x in numbers)
    return list(_split(numbers).map(transform)["y"])


def drive(transform, keeps, generate, between):
    cache, first = sys.argv[1], json.loads(sys.argv[2])
    datasets.fingerprint.fingerprint_rng.seed()  # every fork of one parent would draw the same
    with open("calls", "w"):
        pass
    found = []
    for numbers in (first, [3.0, 1.0], first):
        found.append(_through(cache, transform, keeps, generate, numbers))
        if len(found) == 1:
            between()
    print(json.dumps([found, os.path.getsize("calls")]))
