"""Times pickles that hold nothing compiled, with and without the import.

python tests/benchmarks/pickling.py
"""

import json
import pickle

from harness import best_time, child_arguments, in_new_process, print_table

ROUNDS = 4


class Point:
    def __init__(self, x):
        self.x, self.y = x, -x


def measure(mode):
    if mode == "imported":
        import compiled_pickle  # noqa: F401
    import cloudpickle
    import dill
    import torch

    torch.compile(len, backend="eager")  # so that every hook is in place
    values = {
        "50,000 instances": [Point(index) for index in range(50_000)],
        "10,000 rows of plain data": [
            {"id": n, "text": str(n), "tags": [n]} for n in range(10_000)
        ],
        "300 Linear layers": torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(300))),
    }
    libraries = pickle, cloudpickle, dill
    found = {
        name: {lib.__name__: best_time(lambda: lib.dumps(value), 0.4) for lib in libraries}  # noqa: B023
        for name, value in values.items()
    }
    print(json.dumps(found))


def main():
    runs = {"stock": [], "imported": []}
    for _ in range(ROUNDS):
        for mode, found in runs.items():
            found.append(in_new_process(__file__, mode))

    def ratio(work, library):
        stock, imported = (min(run[work][library] for run in found) for found in runs.values())
        return f"{imported / stock:.2f}x"

    first = runs["stock"][0]
    libraries = list(next(iter(first.values())))
    rows = [[work, *(ratio(work, library) for library in libraries)] for work in first]
    print_table(["Time over stock", *libraries], rows)


if __name__ == "__main__":
    measure(*child_arguments()) if child_arguments() else main()
