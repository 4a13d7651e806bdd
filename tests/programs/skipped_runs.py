"""Programs whose cached runs do more than return rows. Most have a compiled function in a closure
or pass a tensor, so that the caches alone would never hit.

Usage: skipped_runs.py PROGRAM NUMBER [direct]. It prints the result and how many rows it computed.
"""

import argparse
import concurrent.futures
import functools
import importlib
import json
import multiprocessing
import os
import py_compile
import random
import subprocess
import sys
import uuid
from pathlib import Path

import datasets
import joblib
import numpy as np
import torch
from torch import nn

NUMBER, IS_DIRECT = int(sys.argv[2]), "direct" in sys.argv
_model = _mean = None
_halved = torch.compile(lambda x: x / 2, backend="eager")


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


def needed_by_a_new_split():
    words = {}

    def grow(row):
        return row_of(words.setdefault(row["x"], len(words)))

    return splits(grow, (1, 2), (NUMBER, 1))


def needed_by_the_script():
    seen = []

    def gather(row):
        seen.append(row["x"] * NUMBER)
        return row_of(len(seen))

    return splits(gather), seen


def needed_in_fn_kwargs():
    def gather(row, seen):
        seen[row["x"]] = NUMBER
        return row_of(0)

    seen = {}
    return splits(gather, fn_kwargs={"seen": seen}), sorted(seen.items())


def needed_beside_a_counter():
    total, counts = torch.zeros(()), {"rows": 0}

    def add(row):
        counts["rows"] += 1
        return row_of(total.add_(row["x"] * NUMBER))

    return splits(add), total.item()


def needed_count_as_a_divisor():
    count = 0

    def score(row):
        nonlocal count
        count += 1
        return row_of(row["x"] * NUMBER)

    return sum(map(sum, splits(score))) / count


def needed_count_in_a_table_as_a_divisor():
    counts = {"rows": 0}

    def score(row):
        counts["rows"] += 1
        return row_of(row["x"] * NUMBER)

    return sum(map(sum, splits(score))) // counts["rows"]


def needed_length_of_a_log_as_a_divisor():
    class Log:
        pass

    log = Log()
    log.rows = []

    def score(row):
        log.rows.append(row)
        return row_of(row["x"] * NUMBER)

    return sum(map(sum, splits(score))) / len(log.rows)


def needed_log_that_is_stacked():
    inputs = []

    def score(x):
        inputs.append(x)
        return row_of(x)

    return cached(score)(torch.arange(float(NUMBER))), torch.stack(inputs).tolist()


def needed_batch_norm():
    norm = nn.BatchNorm1d(1)

    def normalise(row):
        return row_of(norm(torch.tensor([[row["x"]], [float(NUMBER)]]))[0])

    return splits(normalise), norm.running_mean.item()


def needed_training():
    def train(model, x):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        (loss := model(x).square().sum()).backward()
        optimizer.step()
        return row_of(loss)["y"]

    model = linear(NUMBER)
    return cached(train)(model, torch.ones(1)), model.weight.item()


def needed_without_observing():
    if not IS_DIRECT:
        importlib.import_module("compiled_pickle").configure(observe=False)
    return needed_by_the_script()


def needed_load():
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

    def scale(self):
        return self.net.weight.item()

    def close(self):
        if self.net is not None:
            self.net.cpu()


def needed_model_after_the_map():
    embedder = Embedder()
    return splits(embedder), embedder.net.weight.item()


def needed_model_in_a_method():
    embedder = Embedder()
    rows = [splits(lambda row: embedder(row), (1, 2)), splits(lambda row: embedder(row), (3,))]
    return rows, embedder.scale(), embedder.close()


def needed_model_of_a_module_after_a_thread():
    source = "model = None\ndef load(new):\n global model\n model = new()"
    module = written("held", source)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        compute = cached(lambda x: module.load(lambda: NUMBER) or row_of(x))
        pool.submit(compute, torch.ones(1)).result()
    return module.model + 0


def needed_table_after_the_map():
    table = {}

    def embed(row):
        if (x := row["x"]) not in table:
            table[x] = torch.tensor(x * NUMBER)
        return row_of(table[x])

    return splits(embed), sum(table.values(), torch.zeros(())).item()


def needed_global_that_is_only_assigned():
    def centre(x):
        global _mean
        _mean = x.mean().item()
        return row_of(x - x.mean())

    return cached(centre)(torch.arange(float(NUMBER))), _mean


def needed_update_of_a_library_object():
    def evaluate(metric, x):
        metric.update(x)
        return row_of(x)

    metric = importlib.import_module("torchmetrics").MeanMetric()
    return cached(evaluate)(metric, torch.arange(float(NUMBER))), metric.compute().item()


def insisted_by_an_open_file():
    with open("predictions.txt", "w") as output:
        splits(lambda row: {"y": output.write(str(row_of(row["x"] * NUMBER)))}, (1, 2))
    return Path("predictions.txt").read_text()


def insisted_by_an_optimizer():
    model = linear(NUMBER)
    optimizer = cached(lambda model: torch.optim.SGD(model.parameters(), lr=0.5))(model)
    model.weight.sum().backward()
    optimizer.step()
    return model.weight.item()


def insisted_by_a_gradient():
    model = linear(NUMBER)
    features = cached(lambda model, x: {"features": model(x)})(model, torch.ones(1))["features"]
    if "FORWARD_ONLY" in os.environ:
        return features.item()
    features.square().sum().backward()
    return model.weight.grad is not None and model.weight.grad.item()


def harmless_model_behind_a_check():
    embedder = Embedder()
    rows = splits(embedder)
    embedder.close()
    return rows


def harmless_count_that_is_checked_before_a_division():
    count = 0

    def score(row):
        nonlocal count
        count += 1
        return row_of(row["x"] * NUMBER)

    rows = splits(score)
    print(count / 2, 1 / count if count > 0 else 0, 1 / max(count, 1), file=sys.stderr)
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


def harmless_load_with_a_flag():
    return splits(Flagged())


def harmless_result_that_is_changed_in_place():
    @cached
    def double(model, x):
        row_of(x)
        return model(x)

    model = linear(NUMBER)
    y = double(model, double(model, double(model, torch.ones(1))))
    y /= 3
    return y.item(), y.requires_grad, y.is_leaf


def harmless_progress_file():
    def note(row):
        Path("progress.json").write_text(json.dumps(row["x"]))
        return row_of(row["x"] * NUMBER)

    return splits(note)


def harmless_rich_progress():
    progress = importlib.import_module("rich.progress").Progress()
    task = progress.add_task("rows")
    return splits(lambda row: (progress.advance(task), row_of(row["x"] * NUMBER))[1])


def harmless_settings():
    def prepare(x):
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        return row_of(x * NUMBER)

    return cached(prepare)(torch.ones(1)), str(torch.ones(1).dtype), torch.is_grad_enabled()


def harmless_progress_bar():
    bar = importlib.import_module("tqdm").tqdm(total=4)
    return splits(lambda row: (bar.update(1), row_of(row["x"] * NUMBER))[1])


def harmless_counter():
    calls = 0

    def count(row):
        nonlocal calls
        calls += 1
        return row_of(row["x"] * NUMBER)

    return splits(count)


def harmless_log():
    calls = []

    def log(row):
        calls.append(row)
        return row_of(row["x"] * NUMBER)

    return splits(log)


def harmless_memo():
    squares = {}

    def square(row):
        x = row["x"]
        if x not in squares:
            squares[x] = x * x
        return row_of(squares[x] * NUMBER)

    return splits(square)


def harmless_load_by_name():
    def predict(row, weight):
        global _model
        if _model is None:
            _model = linear(weight)
        return row_of(_model.weight * row["x"])

    return splits(predict, fn_kwargs={"weight": NUMBER})


def harmless_hook():
    model, features = linear(NUMBER), {}

    def capture(module, inputs, output):
        features["last"] = output.detach()

    def embed(row):
        model(torch.tensor([row["x"]]))
        return row_of(features["last"])

    model.register_forward_hook(capture)
    return splits(embed)


def harmless_eval_mode():
    model = nn.Sequential(linear(NUMBER), nn.Dropout(0.5))

    def predict(row):
        return row_of(model.eval()(torch.tensor([row["x"]])))

    return splits(predict), model(torch.ones(20, 1)).sum().item()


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


def drawn_where_datasets_would_hit():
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


def harmless_folder():
    def prepare(x):
        os.makedirs("made/inner", exist_ok=True)
        return row_of(x * NUMBER)

    return cached(prepare)(torch.ones(1)), os.path.isdir("made/inner")


def harmless_appended_table():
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


def harmless_scratch_file():
    def through_a_file(row):
        torch.save(torch.tensor(row["x"] * NUMBER), "scratch.pt")
        return row_of(torch.load("scratch.pt"))

    return splits(through_a_file)


def unseeded():
    for seed in (random.seed, np.random.seed, torch.seed):
        seed()
    return splits(lambda row: row_of(random.random() + np.random.rand() + torch.rand(())))


def unseeded_in_each_epoch():
    torch.seed()
    sample = cached(lambda x: row_of(x + torch.rand(()))["y"])
    epochs = [splits(lambda row: row_of(torch.rand(())), (1,))[0][0] for _ in range(3)]
    return epochs + [sample(torch.ones(1)) for _ in range(3)]


def same_tensor_twice():
    def shuffle(x, seed):
        if seed is not None:
            torch.manual_seed(seed)
        return row_of(x + torch.rand(()))["y"]

    x, pairs = torch.ones(1), []
    torch.seed()
    for seed in (None, 1):
        pairs.append([cached(shuffle)(x, seed) for _ in "ab"])
    torch.manual_seed(NUMBER)
    return pairs, cached(shuffle)(x, None)


def recursive():
    @cached
    def depth(n):
        return 0 if n == 0 else depth(n - 1) + 1

    @cached
    def with_torch(n):
        return torch.zeros(()) if n == 0 else with_torch(n - 1) + 1

    limit = sys.getrecursionlimit()
    return depth(NUMBER), with_torch(NUMBER).item(), sys.getrecursionlimit() == limit


def where_datasets_hits():
    def gather(row):
        seen.append(row["x"] * 2)
        with open("computed", "a") as computed:
            computed.write(".")
        return {"y": _halved(torch.tensor(row["x"])).item()}

    seen = []
    return splits(gather, (1, 2))


if __name__ == "__main__":
    datasets.fingerprint.fingerprint_rng.seed()  # every fork of one parent would draw the same
    Path("computed").write_text("")
    if "IGNORE" in os.environ:
        importlib.import_module("compiled_pickle").configure(ignore=[os.environ["IGNORE"]])
    print(json.dumps([globals()[sys.argv[1]](), os.path.getsize("computed")]))
