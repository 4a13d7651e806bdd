"""Times how `repair` and `inspect` read files of plain data, beside `torch.load`, in CPU time.

python tests/benchmarks/scanning.py
"""

import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path

from harness import child_arguments, duration, extra_memory_mib, in_new_process, print_table


def contents(torch):
    return {
        "4 million integers": lambda: list(range(4_000_000)),
        "1 million strings": lambda: [f"token {number}" for number in range(1_000_000)],
        "500,000 small dicts": lambda: [{"id": n, "span": (n, 1.0)} for n in range(500_000)],
        "10,000 tensors": lambda: {f"{{}}layers.{n}.weight": torch.ones(1) for n in range(10_000)},
    }


def write(name, prefix, path):
    import torch

    value = contents(torch)[name]()
    if isinstance(value, dict):
        value = {key.format(prefix): tensor for key, tensor in value.items()}
    torch.save({"data": value, "model": {f"{prefix}weight": torch.ones(1)}}, path)
    print("null")


def measure(reader, path):
    if reader.startswith("weights_only"):
        import torch

        def read():
            torch.load(path, weights_only=reader.endswith("True"))
    else:
        from compiled_pickle import _cli

        def read():
            with contextlib.redirect_stdout(io.StringIO()):
                assert _cli.main([*reader.split(), path]) == 0

    def cpu_time():
        start = time.process_time()
        read()
        return time.process_time() - start

    memory = extra_memory_mib(read)
    print(json.dumps([min(cpu_time() for _ in range(2)), memory]))


def main():
    readers = ["inspect", "repair --dry-run", "weights_only=False", "weights_only=True"]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file.pt")
        for name in contents(None):
            peers = None
            for prefix in ("", "_orig_mod."):
                in_new_process(__file__, "write", name, prefix, path)
                ours = [in_new_process(__file__, reader, path) for reader in readers[:2]]
                peers = peers or [in_new_process(__file__, reader, path) for reader in readers[2:]]
                cells = [f"{duration(seconds)}, {mib:.0f} MiB" for seconds, mib in ours + peers]
                size = f"{path.stat().st_size / 1e6:.0f} MB"
                rows.append([f"{name}, {size}", "yes" if prefix else "no", *cells])
    print_table(["File", "Prefixed keys", *readers], rows)


if __name__ == "__main__":
    match child_arguments():
        case ["write", *arguments]:
            write(*arguments)
        case [reader, path]:
            measure(reader, path)
        case _:
            sys.exit(main())
