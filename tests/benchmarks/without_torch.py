"""What Datasets' hash of a value without PyTorch costs, with the import and without it.

python tests/benchmarks/without_torch.py
"""

import json
import sys
import time
import types
from unittest.mock import MagicMock

from harness import child_arguments, duration, extra_memory_mib, in_new_process, print_table

TABLES = {
    "A dict of a million strings": lambda: {f"word {n}": n for n in range(10**6)},
    "A dict of a million lists": lambda: {f"word {n}": [n, n] for n in range(10**6)},
    "A MagicMock": MagicMock,
}


def measure(name, mode):
    if mode == "ours":
        import compiled_pickle  # noqa: F401
    from datasets.fingerprint import Hasher

    helper = sys.modules["helper"] = types.ModuleType("helper")
    helper.table = TABLES[name]()
    exec("def step(row): return table.get(row)", vars(helper))
    start = time.perf_counter()
    memory = extra_memory_mib(lambda: Hasher.hash(helper.step))
    print(json.dumps([time.perf_counter() - start, memory]))


def main():
    rows = []
    for name in TABLES:
        stock, ours = (
            min(in_new_process(__file__, name, mode) for _ in range(3))
            for mode in ("stock", "ours")
        )
        extra = [duration(max(ours[0] - stock[0], 0)), f"{ours[1] - stock[1]:.1f}"]
        rows.append([name, duration(stock[0]), duration(ours[0]), *extra])
    print_table(["A helper refers to", "Stock", "With the import", "Extra time", "Extra MiB"], rows)


if __name__ == "__main__":
    measure(*child_arguments()) if child_arguments() else main()
