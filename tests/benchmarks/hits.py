"""What deciding on a hit costs, in fingerprints of the transform.

python tests/benchmarks/hits.py
"""

import functools
import itertools
import os
import tempfile
import threading

import compiled_pickle
import datasets
import joblib
import torch
from harness import best_time, duration, print_table

NUMBERS = itertools.count()


def first_weight(row, model):
    return {"y": model.weight[0, 0].item() * row["n"]}


def of_weights():
    """The model is 1 GiB in one tensor, so all else is small beside reading it."""
    model = torch.nn.Linear(2**14, 2**14, bias=False).requires_grad_(False)
    datasets.Dataset.from_dict({"n": [1.0, 2.0]}).save_to_disk("rows")
    run = functools.partial(
        datasets.load_from_disk("rows").map, first_weight, fn_kwargs={"model": model}
    )

    def miss():
        model.weight[0, 0] = next(NUMBERS)
        run()

    once = functools.partial(compiled_pickle.fingerprint, model)
    yield "A `map` with 1 GiB of weights: a miss", best_time(miss), best_time(once)
    yield "A hit", best_time(run), (alone := best_time(once))
    (thread := threading.Thread(target=(done := threading.Event()).wait)).start()
    yield "A fingerprint beside another Python thread", best_time(once), alone
    done.set()
    thread.join()


def script(name, functions, words):
    source = "import torch\ndef score(n): return torch.tensor(WORDS.get('word 1', 0) + n).item()\n"
    source += "".join(f"def other_{n}(x): return x + {n}\n" for n in range(functions))
    with open(f"{name}.py", "w") as file:
        file.write(source)
    names = {"__name__": "__main__", "WORDS": {f"word {n}": n for n in range(words)}}
    exec(compile(source, os.path.abspath(f"{name}.py"), "exec"), names)
    return names["score"], joblib.Memory(name, verbose=0).cache(names["score"])


def of_joblib():
    function, cached = script("words", 0, 50_000)
    once = best_time(lambda: compiled_pickle.fingerprint(function))
    yield (
        "joblib with a dict of 50,000 words: a miss",
        best_time(lambda: cached(next(NUMBERS))),
        once,
    )
    yield "A hit", best_time(lambda: cached(0)), once
    hits = (functools.partial(script(f"script{n}", n, 1)[1], 0) for n in (5000, 5))
    yield "A hit in a script of 5,000 functions, over one of 5", *map(best_time, hits)


if __name__ == "__main__":
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        datasets.config.HF_DATASETS_CACHE = folder
        found = [*of_weights(), *of_joblib()]
    table = [[name, duration(a), duration(b), f"{a / b:.1f}x"] for name, a, b in found]
    print_table(["", "Time", "One fingerprint", "Ratio"], table)
