"""Maps with workers in one of several ways. Each prints what its workers saw, as JSON."""

import json
import os
import sys

import compiled_pickle  # noqa: F401
import datasets
import multiprocess
import sharing
import torch


def spawned():
    def both(row, writer, found):
        return writer(row) | sharing.check_assortment(row, found)

    multiprocess.set_start_method("spawn", force=True)
    arguments = {
        "writer": sharing.Writer(torch.zeros(sharing.COUNT)),
        "found": sharing.assortment(),
    }
    rows = datasets.Dataset.from_dict({"n": [0, 1]})
    return rows.map(both, fn_kwargs=arguments, num_proc=2, remove_columns="n").to_dict()


def hanging():
    multiprocess.set_start_method("fork", force=True)
    os.setpgid(0, 0)
    arguments = {"values": torch.zeros(sharing.COUNT).share_memory_(), "folder": os.getcwd()}
    try:
        datasets.Dataset.from_dict({"n": [0, 1]}).map(sharing.hang, fn_kwargs=arguments, num_proc=2)
    except BaseException as error:
        return {"error": type(error).__name__, "open": len(sharing.open_ram_files())}


class Compiled:
    def __init__(self):
        torch.manual_seed(0)
        self.model = torch.compile(torch.nn.Sequential(torch.nn.Linear(200, 200), torch.nn.GELU()))

    def __call__(self, row):
        from torch._dynamo.utils import counters

        counters.clear()
        with torch.no_grad():
            total = float(self.model(torch.ones(2, 200)).sum())
        built, found = (counters["inductor"][f"fxgraph_cache_{k}"] for k in ("miss", "hit"))
        return {"total": total, "built": built, "found": found}


def compiling():
    import torch._inductor.compile_fx

    multiprocess.set_start_method("fork", force=True)
    transform, rows = Compiled(), datasets.Dataset.from_dict({"n": range(4)})

    def run(name, workers):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath(name)
        os.environ["COMPILER_LOG"] = os.path.abspath(f"{name}.log")
        return rows.map(transform, num_proc=workers, remove_columns="n").to_dict()

    found = {"one": run("one", 1), "four": run("four", 4)}
    os.environ["COMPILER_LOG"] = os.devnull
    transform(None)
    torch.compiler.reset()  # neither Dynamo's cache, which a fork inherits, nor the disk's can help
    return found | {"warm": run("warm", 4)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
