"""Random edits to a corpus, with kills, give what an empty cache gives."""

import io
import os
import random
import signal
import sys
import uuid

import compiled_pickle
import datasets
import numpy
import PIL.Image
import pyarrow as pa
import pytest
import torch

pytestmark = pytest.mark.datasets

torch.manual_seed(0)
MODEL = torch.nn.Linear(1, 3).requires_grad_(False)


def tick():
    """A count of calls in a file. The fuse is read where no cache sees it, as a kill is."""
    with open("calls", "a") as file:
        file.write("x")
    fuse = getattr(sys, "fuse", None)
    if fuse is not None and os.fstat(sys.calls).st_size >= fuse:
        os.killpg(0, signal.SIGKILL)


def vector(n):
    return MODEL(torch.tensor([float(n)]))


def one(row):
    tick()
    n = int(row["n"])
    return {"y": vector(n).tolist(), "input_ids": list(range(n % 3 + 1)), "label": n % 2}


def tensors(row):
    tick()
    return {"y": vector(row["n"]), "top": vector(row["n"]).max(), "grid": numpy.eye(2, dtype="f2")}


def uneven(row):
    tick()
    n = int(row["n"])
    scores = [each for each in vector(n).numpy() if n % 4]
    return {"y": n if n % 5 else vector(n)[0].item(), "scores": scores, "maybe": n % 3 or None}


def in_place(row):
    tick()
    row["text"] = row["text"].upper() if row["n"] % 2 else row["text"]
    row["found"] = [{"at": row["n"], "score": vector(row["n"]).numpy()[0]}]
    return row


def everything(row):
    tick()
    return {**row, "y": vector(len(row)).tolist()}


def numbered(row, index):
    tick()
    return {"y": vector(row["n"] + index).tolist()}


def of_column(n):
    tick()
    return {"y": vector(n).tolist()}


def brightness(row):
    tick()
    return {"y": vector(numpy.asarray(row["image"]).mean()).tolist()}


def drawing(row):
    tick()
    return {"picture": PIL.Image.new("L", (2, 2), int(vector(row["n"]).abs().sum()) % 256)}


def centred(batch):
    tick()
    values = torch.stack([vector(n) for n in batch["n"]])
    return {"y": (values - values.mean(0)).numpy()}


def doubled(batch):
    tick()
    return {"y": [vector(n).tolist() for n in batch["n"] for _ in range(int(n) % 3)]}


@compiled_pickle.rowwise
def each_row(batch):
    tick()
    return {"y": torch.stack([vector(n) for n in batch["n"]]), "label": [1] * len(batch["n"])}


@compiled_pickle.rowwise
def each_row_in_place(batch):
    tick()
    batch["text"] = [text.replace("7", "seven") for text in batch["text"]]
    batch["y"] = [{"v": vector(n).tolist()} for n in batch["n"]]
    return batch


def as_table(table):
    tick()
    return table.append_column("y", pa.array([vector(n).tolist() for n in table["n"].to_pylist()]))


def as_frame(frame):
    tick()
    return frame.assign(y=[vector(n).sum().item() for n in frame["n"]])


def keeps(row):
    tick()
    return vector(row["n"]).sum().item() % 1 < 0.7


def keeps_some(batch):
    tick()
    return [vector(n).sum().item() % 1 < 0.7 for n in batch["n"]]


@compiled_pickle.rowwise
def keeps_each(batch):
    return keeps_some(batch)


BATCHED = {"batched": True, "batch_size": 4}
FEATURES = datasets.Features(y=datasets.Array2D((2, 2), "float32"))


def to_grid(batch):
    tick()
    return {"y": [vector(n)[:2].repeat(2, 1).numpy() for n in batch["n"]]}


def without_images(rows):
    return rows.remove_columns("image")


def replacing(rows, function, **more):
    return rows.map(function, remove_columns=rows.column_names, **more)


STEPS = {
    "one": lambda rows, **more: rows.map(one, **more),
    "small writes": lambda rows, **more: rows.map(tensors, writer_batch_size=3, **more),
    "uneven": lambda rows, **more: rows.map(uneven, **more | {"num_proc": None}),
    "in place": lambda rows, **more: rows.map(in_place, remove_columns="n", **more),
    "everything": lambda rows, **more: rows.map(everything, remove_columns="text", **more),
    "indices": lambda rows, **more: rows.map(numbered, with_indices=True, **more),
    "input_columns": lambda rows, **more: rows.map(of_column, input_columns="n", **more),
    "images": lambda rows, **more: rows.map(brightness, **more),
    "new images": lambda rows, **more: rows.map(drawing, **more),
    "torch": lambda rows, **more: rows.with_format("torch").map(tensors, **more),
    "numpy": lambda rows, **more: rows.with_format("numpy").map(centred, **BATCHED | more),
    "batches": lambda rows, **more: rows.map(centred, drop_last_batch=True, **BATCHED | more),
    "more rows": lambda rows, **more: replacing(rows, doubled, **BATCHED | more),
    "features": lambda rows, **more: replacing(rows, to_grid, features=FEATURES, **BATCHED | more),
    "rowwise": lambda rows, **more: rows.map(each_row, **BATCHED | more),
    "rowwise in place": lambda rows, **more: rows.map(each_row_in_place, **BATCHED | more),
    "arrow": lambda rows, **more: rows.with_format("arrow").map(as_table, **BATCHED | more),
    "pandas": lambda rows, **more: (
        without_images(rows).with_format("pandas").map(as_frame, **BATCHED | more)
    ),
    "filter": lambda rows, **more: rows.filter(keeps, **more),
    "batched filter": lambda rows, **more: rows.filter(keeps_some, **BATCHED | more),
    "rowwise filter": lambda rows, **more: rows.filter(keeps_each, **BATCHED | more),
}


def png(shade):
    PIL.Image.new("L", (2, 2), shade).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


class Corpus:
    def __init__(self, chance):
        self.chance, self.numbers, self.extra = chance, list(range(1, 25)), False

    def image(self, n):
        if n % 2:
            return {"bytes": png(n % 256), "path": None}
        if not os.path.exists(path := os.path.abspath(f"{n}.png")):
            self.repaint(n)
        return {"bytes": None, "path": path}

    def repaint(self, n):
        with open(f"{n}.png", "wb") as file:
            file.write(png(self.chance.randrange(256)))

    def edit(self):
        chance, numbers = self.chance, self.numbers
        at, new = chance.randrange(len(numbers)), chance.randrange(25, 200)
        match chance.choice(["append", "change", "drop", "repeat", "column", "image"]):
            case "append":
                numbers += range(new, new + 5)
            case "change":
                numbers[at] = new
            case "drop":
                del numbers[at]
            case "repeat":
                numbers.append(numbers[at])
            case "column":
                self.extra = not self.extra
            case "image":
                self.repaint(numbers[at])

    def rows(self):
        label = datasets.ClassLabel(names=["no", "yes"])
        columns = {
            "n": (datasets.Value("int32"), self.numbers),
            "text": (datasets.Value("string"), [f"row {n}" for n in self.numbers]),
            "label": (label, [0] * len(self.numbers)),
            "image": (datasets.Image(), list(map(self.image, self.numbers))),
            **({"extra": (datasets.Value("int8"), [1] * len(self.numbers))} if self.extra else {}),
        }
        rows = datasets.Dataset.from_dict(
            {name: values for name, (_, values) in columns.items()},
            datasets.Features({name: feature for name, (feature, _) in columns.items()}),
        )
        os.mkdir(folder := uuid.uuid4().hex)
        return rows.flatten_indices(cache_file_name=f"{folder}/rows.arrow", writer_batch_size=7)

    def viewed(self):
        rows, seed = self.rows(), self.chance.randrange(100)
        views = [rows, rows, rows.shuffle(seed), rows.select(range(4, len(rows)))]
        return self.chance.choice(views)


def contents(rows):
    table = rows.with_format("arrow")[:]
    return rows.features, rows.format["type"], table.schema.types, table.to_pydict()


def counted(step, rows, **more):
    open("calls", "w").close()
    return contents(step(rows, **more)), os.path.getsize("calls")


def killed(step, rows, fuse):
    open("calls", "w").close()
    if (child := os.fork()) == 0:
        try:
            os.setpgid(0, 0)
            sys.calls, sys.fuse = os.open("calls", os.O_RDONLY), fuse
            step(rows)
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] == signal.SIGKILL


#: The steps that run, with one seed, without --exhaustive.
SAMPLE = "uneven", "in place", "images", "torch", "more rows", "rowwise", "arrow", "filter"


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param(name, seed, marks=[pytest.mark.exhaustive] * bool(seed or name not in SAMPLE))
        for name in STEPS
        for seed in range(2)
    ],
)
def test_edits_and_kills_end_as_on_an_empty_cache(name, seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chance, step = random.Random(f"{name} {seed}"), STEPS[name]
    corpus, saved = Corpus(chance), 0
    assert killed(step, corpus.rows(), chance.randrange(3, 6))
    for day in range(5):
        rows = corpus.viewed() if day else corpus.rows()
        more = {"num_proc": 2} if day == 3 else {}
        found, made = counted(step, rows, **more)
        with compiled_pickle.configure(row_cache_size=0):
            expected, whole = counted(step, rows, load_from_cache_file=False, **more)
        assert found == expected, day
        assert day or made < whole
        saved += whole - made
        corpus.edit()
    assert saved > 0
