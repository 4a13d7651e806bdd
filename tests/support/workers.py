"""What worker processes run. The shapes are sent at once, as starting a worker is slow."""

import pickle

import compiled_pickle
import shapes
import torch

SETTINGS = {"on_load": {"dynamic": True}}


def build_all(names, by_value=False):
    names = [name for name in names if by_value or name not in shapes.BY_VALUE_ONLY]
    return {name: shapes.build(name) for name in names}


def report(values):
    """Each shape's output and whether it ran compiled, and the effect of the settings."""
    found = {}
    for name, value in values.items():
        torch._dynamo.reset()
        output, runs = shapes.observe(value)
        found[name] = [[round(number, 4) for row in output for number in row], runs > 0]
    probe = pickle.loads(pickle.dumps(torch.compile(shapes.scale)))
    return {**found, "settings": compiled_pickle.compile_args(probe)}


def check(found, values):
    expected = report(values)
    assert expected.pop("settings") == SETTINGS["on_load"] == found["settings"]
    assert all(compiled for _, compiled in expected.values())
    assert [name for name in expected if found[name] != expected[name]] == []


class Rows(torch.utils.data.Dataset):
    def __init__(self, values):
        self.values = values

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return report(self.values)

    def transform(self, batch):
        return {"report": [pickle.dumps(report(self.values))] * len(batch["n"])}

    def update(self, row):
        return {"report": pickle.dumps(report(self.values))}


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, values):
        self.values = values

    def __iter__(self):
        yield report(self.values)


class Chained(torch.utils.data.IterableDataset):
    """Lets one worker serve every kind of data set."""

    def __init__(self, *datasets):
        self.datasets = datasets

    def __iter__(self):
        for dataset in self.datasets:
            is_stream = isinstance(dataset, torch.utils.data.IterableDataset)
            row = next(iter(dataset)) if is_stream else dataset[0]
            yield pickle.loads(row["report"]) if "report" in row else row


def as_is(row):
    return row


def train(rank, store, values, model, queue):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    parallel(shapes.X + rank).sum().backward()
    ran_compiled = bool(shapes.RUNS)
    queue.put((report(values), ran_compiled, model.linear.bias.grad.tolist()))
    torch.distributed.destroy_process_group()
