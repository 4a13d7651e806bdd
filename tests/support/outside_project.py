"""A folder with a job, its caches and the files that its transforms read."""

import copy
import functools
import io
import json
import os
import shutil
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy
import torch

PROGRAMS = Path(__file__).parents[1] / "programs" / "outside"
FILES = {"a.txt": 1, "b.txt": 1, **{f"data/{n}.txt": n for n in range(4)}}


class Outcome(NamedTuple):
    values: list
    direct: list  # what calling the function gives, with no cache
    ran: list  # the rows that were computed
    fingerprint: str
    said: list  # this package's lines

    @property
    def is_hit(self):
        return self.values == self.direct and not self.ran

    @property
    def is_recomputed(self):
        return self.values == self.direct and bool(self.ran)


@functools.cache  # saving it again would give other bytes
def _scripted_layer(weight):
    layer, saved = torch.nn.Linear(1, 1, bias=False), io.BytesIO()
    layer.weight.data[0] = weight
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.save(torch.jit.script(layer), saved)
    return saved.getvalue()


def _write_png(path, value):
    import cv2

    cv2.imwrite(path, numpy.full((2, 2), value, "uint8"))


def _write_hdf5(path, value):
    import h5py

    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=value, track_times=False)


def _write_sound(path, value):
    import soundfile

    soundfile.write(path, numpy.full(8, value, "int16"), 8000)


def _write_onnx(path, value):
    import onnx.parser

    text = f"""<ir_version: 8, opset_import: ["" : 13]>
        graph () => (float y) {{ y = Constant <value_float = {value}.0> () }}"""
    onnx.save(onnx.parser.parse_model(text), path)


def _write_index(path, value):
    import faiss

    index = faiss.IndexFlatL2(1)
    index.add(numpy.ones((value, 1), "float32"))
    faiss.write_index(index, path)


def _write_lmdb(path, value):
    import lmdb

    with lmdb.open(path) as database, database.begin(write=True) as writer:
        writer.put(b"x", b"%d" % value)


def _write_pieces(path, value):
    import sentencepiece

    with open(path, "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([f"{value}" * 9]),
            model_writer=file,
            model_type="char",
            minloglevel=2,
        )


_NATIVE_WRITERS = {
    ".png": _write_png,
    ".h5": _write_hdf5,
    ".wav": _write_sound,
    ".onnx": _write_onnx,
    ".index": _write_index,
    ".lmdb": _write_lmdb,
    ".model": _write_pieces,
}


class Project:
    def __init__(self, parent, folder):
        self.parent, self.folder, self.environment = parent, folder, {}
        shutil.copytree(PROGRAMS, folder, ignore=shutil.ignore_patterns("__pycache__", "acme.py"))
        self.write(FILES)

    def write(self, files):
        """None removes a file."""
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True) if content is None else path.write_text(str(content))

    def steps(self, *steps):
        """Runs them in one new process."""
        done = self.parent.run(self.folder / "job.py", json.dumps(steps), **self.environment)
        return [Outcome(*each) for each in json.loads(done.stdout.splitlines()[-1])]

    def part(self, name):
        """A subfolder with inputs of its own, for the steps that give it as their `folder`."""
        part = copy.copy(self)
        part.folder = self.folder / name
        part.write(FILES)
        return part

    def run(self, name, **options):
        return self.steps({"name": name, **options})[0]

    def records(self):
        """Of the first step alone, whose record is the older."""
        return sorted(self.folder.rglob("*.record"), key=os.path.getmtime)[:1]

    def install(self, value, version=None, *, from_path=False):
        """Puts the package acme, of the distribution acme-models, where pip would."""
        shutil.rmtree(self.folder / "site-packages", ignore_errors=True)
        source = (PROGRAMS / "acme.py").read_text().replace("VALUE", str(value))
        files = {"acme/__init__.py": source}
        if version is not None:
            info = f"acme_models-{version}.dist-info"
            files[f"{info}/METADATA"] = f"Name: acme-models\nVersion: {version}\n"
            files[f"{info}/RECORD"] = "acme/__init__.py,,\n"
            files[f"{info}/direct_url.json"] = '{"url": "file:///acme"}' if from_path else None
        self.write({f"site-packages/{name}": content for name, content in files.items()})

    def link(self, name, target):
        (self.folder / name).unlink(missing_ok=True)
        os.symlink(target, self.folder / name)

    def save(self, name, value):
        """Writes a small file of the format that its name gives."""
        path, tensor = self.folder / name, torch.tensor([float(value)])
        shutil.rmtree(path, ignore_errors=True)
        self.write({name: None})
        if name == "scripted.pt":
            path.write_bytes(_scripted_layer(value))
        elif path.suffix == ".pt":
            torch.save(tensor, path)
        elif path.suffix == ".safetensors":
            from safetensors.torch import save_file

            save_file({"w": tensor}, path)
        elif path.suffix == ".bin":
            tensor.numpy().tofile(path)
        elif path.suffix == ".npy":
            numpy.save(path, tensor.numpy())
        elif path.suffix == ".db":
            with closing(sqlite3.connect(path)) as connection, connection:
                connection.execute(f"create table t as select {value} as x")
        elif path.suffix in _NATIVE_WRITERS:
            _NATIVE_WRITERS[path.suffix](str(path), value)
        elif path.suffix == ".json":
            vocabulary = {"word": value}
            model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "word"}
            path.write_text(json.dumps(vocabulary if name == "vocab.json" else {"model": model}))
        else:
            import pandas

            table = pandas.DataFrame({"x": [value]})
            writers = {
                ".parquet": table.to_parquet,
                ".arrow": table.to_feather,
                ".csv": table.to_csv,
            }
            writers[path.suffix](path)
