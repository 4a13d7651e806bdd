"""Programs whose cached runs do more than return rows. The first word of each name says what the
contract makes of it: see tests/caches/test_skipped_runs.py.

Usage: skipped_runs.py PROGRAM NUMBER [direct]. It prints the result and how many rows it computed.
"""

import argparse
import collections
import concurrent.futures
import dataclasses
import functools
import importlib
import json
import logging
import multiprocessing
import os
import py_compile
import random
import subprocess
import sys
import types
import uuid
from pathlib import Path

import datasets
import joblib
import numpy as np
import torch
from torch import nn

NUMBER, IS_DIRECT = int(sys.argv[2]), "direct" in sys.argv
_model = _mean = None


def _counting(doubled):
    def row_of(y):
        with open("computed", "a") as computed:
            computed.write(".")
        return {"y": float(doubled(torch.as_tensor(y, dtype=torch.float32).detach().sum()))}

    return row_of


row_of = _counting(torch.compile(lambda x: x * 2, backend="eager"))


def split(*numbers):
    if not os.path.exists(folder := f"rows {numbers}"):
        datasets.Dataset.from_dict({"x": list(map(float, numbers))}).save_to_disk(folder)
    return datasets.load_from_disk(folder)


def mapped(rows, function, **options):
    if IS_DIRECT:  # Datasets takes a second to hash a compiled function
        options = {"new_fingerprint": uuid.uuid4().hex, **options}
    return rows.map(function, load_from_cache_file=not IS_DIRECT, **options)


def splits(function, *numbers, **options):
    chosen = numbers or [(1, 2), (3, 1)]
    return [list(mapped(split(*each), function, **options)["y"]) for each in chosen]


def cached(function):
    return function if IS_DIRECT else joblib.Memory("joblib", verbose=0).cache(function)


def linear(weight):
    model = nn.utils.skip_init(nn.Linear, 1, 1, bias=False)
    model.weight.data.fill_(weight)
    return model


def written(name, source):
    Path(f"{name}.py").write_text(source)
    sys.path.insert(0, os.getcwd())
    return importlib.import_module(name)


def restored_for_a_new_split():
    words = {}

    def grow(row):
        return row_of(words.setdefault(row["x"], len(words)))

    return splits(grow, (1, 2), (NUMBER, 1))


def restored_list():
    seen = []

    def gather(row):
        seen.append(row["x"] * NUMBER)
        return row_of(len(seen))

    return splits(gather), seen


def restored_in_fn_kwargs():
    def gather(row, seen):
        seen[row["x"]] = NUMBER
        return row_of(0)

    seen = {}
    return splits(gather, fn_kwargs={"seen": seen}), sorted(seen.items())


def restored_beside_a_count():
    total, counts = torch.zeros(()), {"rows": 0}

    def add(row):
        counts["rows"] += 1
        return row_of(total.add_(row["x"] * NUMBER))

    return splits(add), total.item()


def restored_tensors():
    inputs = []

    def score(x):
        inputs.append(x)
        return row_of(x)

    return cached(score)(torch.arange(float(NUMBER))), torch.stack(inputs).tolist()


def restored_batch_norm():
    norm = nn.BatchNorm1d(1)

    def normalise(row):
        return row_of(norm(torch.tensor([[row["x"]], [float(NUMBER)]]))[0])

    return splits(normalise), norm.running_mean.item()


def repeated_training():
    def train(model, x):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        (loss := model(x).square().sum()).backward()
        optimizer.step()
        return row_of(loss)["y"]

    model = linear(NUMBER)
    return cached(train)(model, torch.ones(1)), model.weight.item()


def restored_without_observing():
    if not IS_DIRECT:
        importlib.import_module("compiled_pickle").configure(observe=False)
    return restored_list()


def loaded_for_another_transform():
    def load(row):
        global _model
        if _model is None:
            _model = linear(3)
        return row_of(_model.weight * row["x"])

    def use(row):
        return row_of(_model.weight * NUMBER)

    return splits(load), splits(use)


class Embedder:
    net = None

    def __call__(self, row):
        if self.net is None:
            self.net = linear(NUMBER)
        return row_of(self.net.weight * row["x"])

    def close(self):
        if self.net is not None:
            self.net.cpu()


def restored_in_a_module_from_a_thread():
    source = "model = None\ndef load(new):\n global model\n model = new()"
    module = written("held", source)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        compute = cached(lambda x: module.load(lambda: NUMBER) or row_of(x))
        pool.submit(compute, torch.ones(1)).result()
    return module.model + 0


def restored_table():
    table = {}

    def embed(row):
        if (x := row["x"]) not in table:
            table[x] = torch.tensor(x * NUMBER)
        return row_of(table[x])

    return splits(embed), sum(table.values(), torch.zeros(())).item()


def restored_global_that_is_only_assigned():
    def centre(x):
        global _mean
        _mean = x.mean().item()
        return row_of(x - x.mean())

    return cached(centre)(torch.arange(float(NUMBER))), _mean


def restored_metric():
    def evaluate(metric, x):
        metric.update(x)
        return row_of(x)

    metric = importlib.import_module("torchmetrics").MeanMetric()
    return cached(evaluate)(metric, torch.arange(float(NUMBER))), metric.compute().item()


def repeated_by_an_open_file():
    with open("predictions.txt", "w") as output:
        splits(lambda row: {"y": output.write(str(row_of(row["x"] * NUMBER)))}, (1, 2))
    return Path("predictions.txt").read_text()


def repeated_by_an_optimizer():
    model = linear(NUMBER)
    optimizer = cached(lambda model: torch.optim.SGD(model.parameters(), lr=0.5))(model)
    model.weight.sum().backward()
    optimizer.step()
    return model.weight.item()


def repeated_by_a_gradient():
    model = linear(NUMBER)
    features = cached(lambda model, x: {"features": model(x)})(model, torch.ones(1))["features"]
    if "FORWARD_ONLY" in os.environ:
        return features.item()
    features.square().sum().backward()
    return model.weight.grad is not None and model.weight.grad.item()


def loaded_behind_a_check():
    embedder = Embedder()
    rows = splits(embedder)
    embedder.close()
    return rows


class Flagged:
    def __init__(self):
        self.net, self.loaded = None, False

    def load(self):
        self.net = linear(NUMBER)
        self.net.eval()

    def __call__(self, row):
        if not self.loaded:
            self.load()
            self.loaded = True
        return row_of(self.net.weight * row["x"])


def loaded_with_a_flag():
    return splits(Flagged())


def skipped_result_that_is_changed_in_place():
    @cached
    def double(model, x):
        row_of(x)
        return model(x)

    model = linear(NUMBER)
    y = double(model, double(model, double(model, torch.ones(1))))
    y /= 3
    return y.item(), y.requires_grad, y.is_leaf


def skipped_progress_file():
    def note(row):
        Path("progress.json").write_text(json.dumps(row["x"]))
        return row_of(row["x"] * NUMBER)

    return splits(note, (1, 2))


def skipped_rich_progress():
    progress = importlib.import_module("rich.progress").Progress()
    task = progress.add_task("rows")
    return splits(lambda row: (progress.advance(task), row_of(row["x"] * NUMBER))[1])


def restored_settings():
    def prepare(x):
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        return row_of(x * NUMBER)

    return cached(prepare)(torch.ones(1)), str(torch.ones(1).dtype), torch.is_grad_enabled()


def skipped_progress_bar():
    bar = importlib.import_module("tqdm").tqdm(total=4)
    return splits(lambda row: (bar.update(1), row_of(row["x"] * NUMBER))[1])


def restored_rows():
    calls = []

    def log(row):
        calls.append(dict(row))
        return row_of(row["x"] * NUMBER)

    return splits(log), len(calls)


def restored_memo():
    squares = {}

    def square(row):
        x = row["x"]
        if x not in squares:
            squares[x] = x * x
        return row_of(squares[x] * NUMBER)

    return splits(square), sorted(squares.items())


def loaded_by_name():
    def predict(row, weight):
        global _model
        if _model is None:
            _model = linear(weight)
        return row_of(_model.weight * row["x"])

    return splits(predict, fn_kwargs={"weight": NUMBER})


def restored_activations():
    model, features = linear(NUMBER), {}

    def capture(module, inputs, output):
        features["last"] = output.detach()

    def embed(row):
        model(torch.tensor([row["x"]]))
        return row_of(features["last"])

    model.register_forward_hook(capture)
    return splits(embed), features["last"].item()


def restored_eval_mode():
    model = nn.Sequential(linear(NUMBER), nn.Dropout(0.5))

    def predict(row):
        return row_of(model.eval()(torch.tensor([row["x"]])))

    return splits(predict), model(torch.ones(20, 1)).sum().item()


def restored_statistics():
    stats, failed = collections.Counter(), []

    def keep(row):
        stats["kept" if row["x"] > 1 else "dropped"] += NUMBER
        if row["x"] == 1:
            failed.append((row["x"], "too small"))
        return row_of(row["x"])["y"] > 2

    kept = [
        len(split(*each).filter(keep, load_from_cache_file=not IS_DIRECT))
        for each in [(1, 2), (3, 1)]
    ]
    return kept, stats, failed


def restored_count_of_some_calls():
    negative = 0

    def check(x):
        nonlocal negative
        if x < 0:
            negative += 1
        return row_of(x)

    return [cached(check)(torch.tensor(x)) for x in (-1.0, 1.0, -NUMBER)], negative


def restored_total_that_happens_to_be_one():
    totals = {"correct": 0}

    def check(x):
        totals["correct"] += int(x > 0)
        return row_of(x)

    return cached(check)(torch.tensor(NUMBER)), totals


def restored_seen_set_and_its_alias():
    seen = alias = set()

    def is_new(row):
        found = row["x"] not in seen
        seen.add(row["x"])
        return row_of(found * NUMBER)

    return splits(is_new), sorted(alias)


def restored_generators():
    by_numpy, by_torch = np.random.default_rng(NUMBER), torch.Generator().manual_seed(NUMBER)
    by_python, legacy = random.Random(NUMBER), np.random.RandomState(NUMBER)

    def draw():
        return (
            by_numpy.random()
            + torch.rand((), generator=by_torch).item()
            + by_python.random()
            + legacy.randn()
        )

    return splits(lambda row: row_of(draw())), draw()


def restored_arrays_and_their_views():
    counts, sums = np.zeros((2, 4)), torch.zeros(4, dtype=torch.bfloat16)
    column, tail = counts[:, 1], sums[1:]

    def add(row):
        counts[0, int(row["x"])] += NUMBER
        sums[int(row["x"])] += 1
        return row_of(0)

    return splits(add), column.tolist(), tail.tolist()


@dataclasses.dataclass
class Failure:
    row: float
    where: Path
    details: dict


Span = collections.namedtuple("Span", "start end")


def restored_objects_of_its_own():
    failures, by_row = collections.deque(maxlen=3), collections.defaultdict(list)

    def check(row):
        details = {"span": Span(0, np.int32(NUMBER)), "odd": [float("inf"), 2**70, b"\xff", {1j}]}
        failures.append(Failure(row["x"], Path("a/b"), details))
        by_row[row["x"]].append(details)
        return row_of(0)

    return splits(check), repr((failures, by_row)), by_row[1][-1] is failures[-1].details


def restored_entries_that_were_removed():
    todo = collections.OrderedDict.fromkeys([1.0, 2.0, 3.0, 4.0], NUMBER)

    def take(row):
        todo.move_to_end(4.0, last=False)
        return row_of(todo.pop(row["x"], 0))

    return splits(take), list(todo)


def restored_environment():
    def prepare(x):
        os.environ["PREPARED"] = str(NUMBER)
        return row_of(x * NUMBER)

    return cached(prepare)(torch.ones(1)), os.environ.get("PREPARED")


def restored_by_a_generator():
    lengths = []

    def generate():
        for x in range(NUMBER):
            lengths.append(x)
            yield row_of(x)

    rows = generate() if IS_DIRECT else datasets.Dataset.from_generator(generate, cache_dir="made")
    return [row["y"] for row in rows], lengths


def restored_in_a_module_that_the_run_imports():
    def note(row):
        import notes

        notes.SEEN.append(row["x"] * NUMBER)
        return row_of(len(notes.SEEN))

    Path("notes.py").write_text("SEEN = []")
    sys.path.insert(0, os.getcwd())
    return splits(note), importlib.import_module("notes").SEEN


def restored_beside_a_load():
    class Checked(Flagged):
        def __call__(self, row):
            self.total += row["x"]
            self.seen.add(row["x"])
            return super().__call__({"x": len(self.seen)})

    checked = Checked()
    checked.total, checked.seen = 0, set()
    return splits(checked, (1, 2), (NUMBER, 1)), checked.total, sorted(checked.seen)


def restored_within_another_cached_call():
    seen = []

    def note(row):
        seen.append(row["x"] * NUMBER)
        return row_of(0)

    return cached(lambda x: splits(note))(torch.ones(1)), seen


def restored_only_without_workers():
    seen = []

    def note(row):
        seen.append(row["x"] * NUMBER)
        return row_of(0)

    return splits(note, (1, 2), num_proc=2), list(seen), splits(note, (1, 2)), seen


def repeated_by_gradients():
    model = linear(NUMBER)

    def accumulate(row):
        (loss := model(torch.tensor([row["x"]])).square().sum()).backward()
        return row_of(loss)

    return splits(accumulate), model.weight.grad.item()


def repeated_by_an_iterator():
    numbers = iter(range(NUMBER, 99))
    return splits(lambda row: row_of(next(numbers))), next(numbers)


def repeated_by_objects_that_it_gathers():
    errors = {}

    def check(row):
        errors[row["x"]] = ValueError(NUMBER)
        return row_of(0)

    return splits(check), repr(errors)


def repeated_by_training_what_it_loads():
    @functools.cache
    def model():
        return linear(NUMBER)

    def train(row):
        model().weight.data += row["x"]
        return row_of(0)

    return splits(train), model().weight.item()


def repeated_by_a_vocabulary_that_starts_with_a_load():
    net = words = None

    def encode(row):
        nonlocal net, words
        if net is None:
            net, words = linear(NUMBER), {}
        return row_of(net.weight * words.setdefault(row["x"], len(words)))

    return splits(encode), len(words)


def repeated_by_a_log_within_what_it_loads():
    class Logging:
        def __init__(self):
            self.net, self.failed = linear(NUMBER), []

        def embed(self, x):
            self.failed.append(x)
            return self.net.weight * x

    embedder = functools.cache(lambda: Logging())
    return splits(lambda row: row_of(embedder().embed(row["x"]))), embedder().failed


def repeated_past_the_size_limit():
    table = np.zeros(2**23 + 1)

    def fill(x):
        table[0] = NUMBER
        return row_of(x)

    return cached(fill)(torch.ones(1)), table[0]


def repeated_by_a_secret():
    def log_in(x):
        os.environ["SERVICE_PASSWORD"] = str(NUMBER)
        return row_of(x)

    return cached(log_in)(torch.ones(1)), os.environ.get("SERVICE_PASSWORD")


def _fitting():
    state = types.SimpleNamespace(scaler=None, rows=[])

    def scale(batch):
        state.rows += batch["x"]
        if state.scaler is None:
            state.scaler = linear(1 / sum(state.rows))
        return {"y": [row_of(state.scaler.weight * x)["y"] for x in batch["x"]]}

    return scale, state


def loaded_by_fitting_before_a_new_split():
    scale, state = _fitting()
    return splits(scale, (1, 2, 3), (NUMBER, 1), batched=True, batch_size=2), state.rows


def loaded_by_fitting_on_other_rows():
    return splits(_fitting()[0], (1, NUMBER), (3, 1), batched=True)


def loaded_again_after_it_is_emptied():
    chosen = {}

    def predict(row):
        global _model
        if _model is None:
            _model = linear(chosen["weight"])
        return row_of(_model.weight * row["x"])

    def rows_of(weight):
        global _model
        chosen["weight"], _model = weight, None
        return splits(predict)

    return [rows_of(weight) for weight in (3, 4, NUMBER)]


def loaded_late_in_the_run():
    models = {}

    def predict(row):
        if row["x"] > 1 and not models:
            models["large"] = linear(row["x"])
        return row_of(models["large"].weight * row["x"] if models else 0)

    return splits(predict, (1, 3), (1, NUMBER))


def loaded_with_scratch_space():
    class Remembering:
        def __init__(self):
            self.net, self.total = linear(3), 0

        def embed(self, x):
            self.total = self.total * 2 + x
            return self.net.weight * self.total

    embedder = functools.cache(lambda: Remembering())
    return splits(lambda row: row_of(embedder().embed(row["x"])), (1, 2), (NUMBER, 1), (1, 2))


def loaded_in_a_module_that_the_run_imports():
    def predict(row):
        import fitted

        return row_of(fitted.model(row["x"], linear).weight * row["x"])

    source = "net = None\ndef model(x, new):\n global net\n net = net or new(x)\n return net"
    Path("fitted.py").write_text(source)
    sys.path.insert(0, os.getcwd())
    return splits(predict, (1, 2), (NUMBER, 1))


def loaded_by_joblib_before_a_new_call():
    scale = cached(_fitting()[0])
    return [scale({"x": [x]}) for x in (1.0, 4.0, float(NUMBER))]


def skipped_logging():
    logging.basicConfig(filename="notes.txt")
    logging.warning("it begins")
    return splits(lambda row: (logging.warning("%s", row), row_of(row["x"] * NUMBER))[1])


def skipped_count_in_an_open_file():
    with open("calls.txt", "w") as calls:
        return splits(lambda row: (print("called", file=calls), row_of(row["x"] * NUMBER))[1])


def _counted(count_of, transform, **options):
    """A hit leaves the count alone, and a repeat of the call hits whatever the count is."""
    splits(transform, (1, 2, 3), (1, 2, 3), **options)
    return count_of()


def counted_in_a_closure():
    calls = 0

    def count(row):
        nonlocal calls
        calls = calls + 1
        return row_of(row["x"])

    return _counted(lambda: calls, count)


def counted_by_rows_in_a_table():
    table = {"scale": 2, "x": 0}

    def count(batch):
        table["x"] += len(batch["x"])
        return {"y": [row_of(x * table["scale"])["y"] for x in batch["x"]]}

    return _counted(lambda: table["x"], count, batched=True, batch_size=2)


def counted_in_a_counter_from_fn_kwargs():
    def count(row, calls):
        calls["map"] += 1
        return row_of(row["x"])

    calls = collections.Counter()
    return _counted(lambda: calls["map"], count, fn_kwargs={"calls": calls})


def counted_in_an_item_of_a_list():
    calls = [0]

    def count(row):
        calls[0] += 1
        return row_of(row["x"])

    return _counted(lambda: calls[0], count)


def counted_by_a_list():
    calls = []
    return _counted(lambda: len(calls), lambda row: (calls.append(1), row_of(row["x"]))[1])


def counted_by_a_model_that_loads():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.count = 0

        def forward(self, x):
            self.count += 1
            if not hasattr(self, "net"):
                self.net = linear("aa".count("a"))
            return self.net.weight * x

    model = Counting()
    return _counted(lambda: model.count, lambda row: row_of(model(row["x"])))


def _with_noise(seed, draw, *numbers, **options):
    seed(NUMBER)
    return splits(lambda row: row_of(row["x"] + draw()), *numbers, **options), draw()


def drawn_by_torch():
    return _with_noise(torch.manual_seed, lambda: torch.rand(()).item(), (1, 2), (3, 1), (1, 2))


def drawn_by_numpy():
    return _with_noise(np.random.seed, lambda: np.random.randn(), (1, 2), (3, 1), (1, 2))


def drawn_by_random():
    return _with_noise(random.seed, lambda: random.gauss(0, 1), (1, 2), (3, 1), (1, 2))


def drawn_by_workers():
    return _with_noise(torch.manual_seed, lambda: torch.rand(()).item(), (1, 2), num_proc=2)


def drawn_on_a_gpu():
    return _with_noise(torch.manual_seed, lambda: torch.rand((), device="cuda").item())


def drawn_before_a_new_split():
    torch.manual_seed(0)
    return splits(lambda row: row_of(row["x"] + torch.rand(())), (1, 2), (NUMBER + 1, 1))


def drawn_after_other_draws():
    random.seed(0)
    random.sample(range(9), NUMBER)
    return splits(lambda row: row_of(random.random()))


def drawn_without_a_compiled_function():
    torch.manual_seed(NUMBER)
    return splits(lambda row: {"y": torch.rand(()).item()})


def drawn_in_joblib():
    torch.manual_seed(NUMBER)
    sample = cached(lambda x: row_of(x + torch.rand(()))["y"])
    return sample(torch.ones(1)), sample(torch.ones(1)), torch.rand(()).item()


def drawn_as_a_model_loads():
    def predict(row):
        global _model
        if _model is None:
            _model = nn.Linear(1, 1)
        return row_of(_model.weight * row["x"])

    torch.manual_seed(NUMBER)
    return splits(predict)


def drawn_from_its_own_seeds():
    def augment(row):
        torch.manual_seed(int(row["x"]) * NUMBER)
        return row_of(torch.rand(()))

    return splits(augment)


def drawn_and_put_back():
    def augment(row):
        with torch.random.fork_rng(devices=[]):
            return row_of(torch.rand(()))

    torch.manual_seed(NUMBER)
    return splits(augment)


def drawn_after_a_seed_that_the_run_set():
    def shuffle(x):
        torch.manual_seed(NUMBER)
        random.seed(NUMBER)
        return row_of(x[torch.randperm(3)][0] + random.random())

    torch.seed()
    random.seed()
    return cached(shuffle)(torch.arange(3.0)), torch.rand(()).item(), random.random()


def found_by_eval():
    source = f"def find(name): return eval(name)\ndef scale(x): return x * {NUMBER}"
    find = written("own", source).find
    return splits(lambda row: row_of(find("scale")(row["x"])))


def found_in_its_own_module():
    source = "import sys\ndef find(name): return getattr(sys.modules[__name__], name)"
    find = written("own", f"{source}\ndef scale(x): return x * {NUMBER}").find
    return splits(lambda row: row_of(find("scale")(row["x"])))


def found_by_pickle():
    source = f"import torch\nclass Net(torch.nn.Module):\n def forward(s, x): return x * {NUMBER}"
    model = written("nets", source).Net()
    if not os.path.exists("whole.pt"):
        torch.save(model, "whole.pt")
    return splits(lambda row: row_of(torch.load("whole.pt", weights_only=False)(row["x"])))


def found_in_a_module_by_name():
    name = written("plugin", f"def scale(x): return x * {NUMBER}").__name__
    return splits(lambda row: row_of(importlib.import_module(name).scale(row["x"])))


def found_among_subclasses():
    base = written("base", "class Step: pass").Step
    written("steps", f"import base\nclass Scale(base.Step): factor = {NUMBER}")
    return splits(lambda row: row_of(base.__subclasses__()[0].factor))


def found_by_a_query():
    source = f"LIMIT = {NUMBER}\ndef count(frame): return len(frame.query('x < @LIMIT'))"
    count, frame = written("query", source).count, {"x": range(9)}
    return splits(lambda row: row_of(count(importlib.import_module("pandas").DataFrame(frame))))


def found_on_the_command_line():
    return splits(lambda row: row_of(int(sys.argv[2])))


def found_by_a_parser():
    def scale(x):
        parser = argparse.ArgumentParser()
        parser.add_argument("words", nargs="*")
        return row_of(x * int(parser.parse_args().words[1]))

    return cached(scale)(torch.ones(1))


def found_in_a_patched_constructor():
    nn.LayerNorm.__init__ = functools.partialmethod(nn.LayerNorm.__init__, eps=NUMBER)
    return splits(lambda row: row_of(nn.LayerNorm(2)(torch.tensor([0, row["x"]]))[0]))


def found_in_a_tensors_hook():
    def gradient(weight):
        return row_of(torch.autograd.grad(weight.sum(), weight)[0])

    (weight := torch.ones(1, requires_grad=True)).register_hook(lambda grad: grad * NUMBER)
    return cached(gradient)(weight)


def _read_factor(_):
    return int(Path("factor").read_text()) * int(os.environ["FACTOR"])


def found_by_the_workers_of_a_loader():
    def load(x):
        loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=_read_factor)
        return row_of(x * sum(loader))

    Path("factor").write_text(str(NUMBER))
    os.environ["FACTOR"] = "1"
    return cached(load)(torch.ones(1))


def found_by_the_workers_of_a_pool():
    def load(x):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return row_of(x * sum(pool.map(reader.read, range(4))))

    reader = written("reader", "import os\ndef read(_): return int(os.environ['FACTOR'])")
    os.environ["FACTOR"] = str(NUMBER)
    return cached(load)(torch.ones(1))


def found_as_a_worker_imports_it():
    def load(x):
        loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate)
        return row_of(x * sum(loader))

    def collate(_):
        return importlib.__import__("".join(["la", "te"])).FACTOR

    Path("late.py").write_text(f"FACTOR = {NUMBER}")
    py_compile.compile("late.py", invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    sys.path.insert(0, os.getcwd())
    return cached(load)(torch.ones(1))


def changed_after_a_worker_read_it():
    def load(x):
        factor = sum(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=_read_factor))
        subprocess.run("echo 5 > factor", shell=True, check=True)
        return row_of(x * factor)["y"]

    if not os.path.exists("factor"):
        Path("factor").write_text("2")
    os.environ["FACTOR"] = "1"
    return cached(load)(torch.ones(1))


def through_a_graph():
    weight = torch.tensor(1.0, requires_grad=True)
    gradient = cached(lambda y, weight: torch.autograd.grad(y, weight)[0].item())
    return gradient(weight**NUMBER, weight)


def later_step_with_a_helper():
    step = written("later", f"def step(row): return {{'y': row['y'] * {NUMBER}}}").step
    return list(mapped(mapped(split(1, 2), lambda row: row_of(row["x"])), step)["y"])


def later_step_with_a_file():
    def step(row):
        return {"y": row["y"] * int(Path("factor").read_text())}

    Path("factor").write_text(str(NUMBER))
    rows = mapped(split(1, 2), lambda row: row_of(row["x"]))
    return list(mapped(rows.select([1, 0]), step)["y"])


def _saving(save, load, suffix, **options):
    def embed(row):
        save(path := f"saved {row['x']}.{suffix}", torch.tensor(row["x"] * NUMBER))
        return {**row_of(row["x"]), "path": path}

    return [float(load(path)) for path in mapped(split(1, 2), embed, **options)["path"]]


def saved_by_torch():
    return _saving(lambda path, x: torch.save(x, path), torch.load, "pt")


def saved_by_workers():
    return _saving(lambda path, x: np.save(path, x.numpy()), np.load, "npy", num_proc=2)


def saved_as_a_table():
    def save(path, x):
        Path(path).write_text(f"{x.item()}\n")

    return _saving(save, lambda path: Path(path).read_text(), "csv")


def saved_by_torchscript():
    def save(path, x):
        torch.jit.script(linear(x.item())).save(path)

    return _saving(save, lambda path: torch.jit.load(path).weight.item(), "pt")


def skipped_folder():
    def prepare(x):
        os.makedirs("made/inner", exist_ok=True)
        return row_of(x * NUMBER)

    return cached(prepare)(torch.ones(1)), os.path.isdir("made/inner")


def skipped_appended_table():
    def log(row):
        with open("log.csv", "a") as file:
            file.write("row\n")
        return row_of(row["x"] * NUMBER)

    Path("log.csv").write_text("")
    return splits(log)


def saved_in_joblib():
    def train(x):
        Path("saved metrics.json").write_text(json.dumps(row_of(x * NUMBER)))

    cached(train)(torch.ones(1))
    return json.loads(Path("saved metrics.json").read_text())


def skipped_scratch_file():
    def through_a_file(row):
        torch.save(torch.tensor(row["x"] * NUMBER), "scratch.pt")
        return row_of(torch.load("scratch.pt"))

    return splits(through_a_file, (1, 2))


def unseeded():
    for seed in (random.seed, np.random.seed, torch.seed):
        seed()
    return splits(lambda row: row_of(random.random() + np.random.rand() + torch.rand(())))


def recursive():
    @cached
    def depth(n):
        return 0 if n == 0 else depth(n - 1) + 1

    @cached
    def with_torch(n):
        return torch.zeros(()) if n == 0 else with_torch(n - 1) + 1

    limit = sys.getrecursionlimit()
    return depth(NUMBER), with_torch(NUMBER).item(), sys.getrecursionlimit() == limit


if __name__ == "__main__":
    datasets.fingerprint.fingerprint_rng.seed()  # every fork of one parent would draw the same
    Path("computed").write_text("")
    if "IGNORE" in os.environ:
        importlib.import_module("compiled_pickle").configure(ignore=[os.environ["IGNORE"]])
    print(json.dumps([globals()[sys.argv[1]](), os.path.getsize("computed")]))
