"""Functions that read something outside their value. Each takes a row's number."""

import asyncio
import decimal
import functools
import glob
import importlib
import inspect
import logging
import multiprocessing
import os
import runpy
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from multiprocessing.pool import ThreadPool
from pathlib import Path

import compiled_pickle
import joblib
import numpy
import pyarrow
import pyarrow.csv
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models
from tqdm import tqdm


def apply(function, n):
    """Logs the row in ran.txt, and makes the transform one that uses PyTorch."""
    with closing(logging.FileHandler("ran.txt")) as log:
        log.emit(logging.makeLogRecord({"msg": n}))
    return repr(function(int(torch.tensor(n))))


def nothing(n):
    return n


def text(n):
    with open("a.txt") as file:
        return file.read()


def other_text(n):
    return Path("b.txt").read_text()


def beside_code(n):
    return (Path(inspect.getfile(text)).parent / "a.txt").read_text()


def descriptor(n):
    file = os.open(os.path.abspath("a.txt"), os.O_RDONLY)
    try:
        return os.read(file, 100)
    finally:
        os.close(file)


def for_update(n):
    with open("a.txt", "r+") as file:
        return file.read()


def size(n):
    return os.path.getsize("a.txt")


def in_other_folder(n):
    home = os.getcwd()
    os.chdir("data")
    try:
        return text(n)
    finally:
        os.chdir(home)


def resolved(n):
    return Path("latest").resolve().read_text()


def exists(n):
    return os.path.exists("flag"), Path("other_flag").is_file()


def tried(n):
    try:
        return Path("flag").read_text()
    except FileNotFoundError:
        return None


def listed(n):
    return sorted(os.listdir("data"))


def globbed(n):
    return sorted(glob.glob("data/**/*.txt", recursive=True))


def one_for_each_row(n):
    return Path(f"data/{n}.txt").read_text()


def very_many(n):
    return n or sum(int(Path(f"many/{index}.txt").read_text()) for index in range(2100))


def in_thread(n):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(text, n).result()


def by_library_in_pool(n):
    with ThreadPool(1) as pool:
        return [each.tolist() for each in tqdm(pool.imap(numpy.loadtxt, ["a.txt"]), disable=True)]


def optional_package(n):
    try:
        import acme
    except ImportError:
        return None
    return acme.value()


def in_older_thread(n):
    loop = next(each for each in threading.enumerate() if each.name == "loop").loop

    async def read():
        return text(n)

    return asyncio.run_coroutine_threadsafe(read(), loop).result()


def weights(n):
    return torch.load("w.pt", mmap=True).item()


def safetensors(n):
    with safe_open("w.safetensors", framework="pt") as file:
        return file.get_tensor("w").item()


def mapped_tensor(n):
    return torch.from_file("w.bin", size=1).item()


def scripted(n):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.jit.load("scripted.pt").weight.item()


def array(n):
    return numpy.load("w.npy", mmap_mode="r").sum() + numpy.fromfile("w.bin", "float32").sum()


def tokenizer(n):
    return Tokenizer.from_file("tokenizer.json").encode("word").ids


def vocabulary(n):
    return models.WordLevel.from_file("vocab.json", unk_token="word").token_to_id("word")


def database(n):
    with closing(sqlite3.connect("t.db")) as connection:
        return connection.execute("select x from t").fetchall()


def parquet(n):
    return pyarrow.parquet.read_table("t.parquet").to_pydict()


def parquet_folder(n):
    return pyarrow.dataset.dataset("tables").to_table().to_pydict()


def arrow(n):
    return pyarrow.ipc.open_file(pyarrow.memory_map("t.arrow")).read_all().to_pydict()


def csv(n):
    return pyarrow.csv.read_csv("t.csv").to_pydict()


def variable(n):
    return os.environ.get("SCALE")


def variable_is_set(n):
    return "SCALE" in os.environ


def variables_by_prefix(n):
    return [value for name, value in os.environ.items() if name.startswith("SCA")]


@torch.compile(backend="eager", fullgraph=True)
def _scale(x):
    return x * int(os.getenv("SCALE", "1"))


def compiled_variable(n):
    return _scale(torch.ones(1)).item()


@torch.compile(backend="eager")
def _add_text(x):
    with open("a.txt") as file:
        return x + os.path.exists("flag") + int(file.read())


def compiled_text(n):
    return _add_text(torch.ones(1)).item()


def imported(n):
    return importlib.import_module(os.getenv("PLUGIN", "plugin")).VALUE


def run_as_script(n):
    return runpy.run_path("plugin.py")["VALUE"]


def package(n):
    import acme

    return acme.value()


def package_by_name(n):
    return importlib.import_module(os.getenv("PLUGIN", "acme")).value()


def kept_by_library(n):
    import acme

    return acme.remembered("a.txt"), acme.registry.get("b.txt")


def rounded(n):
    return (torch.full((1, 1), 1 / 3) @ torch.ones(1, 1)).item()


@compiled_pickle.depends_on(files=["a.txt", "data", "*.cfg"], env="SCALE", packages="acme-models")
def declared(n):
    command = "cat a.txt data/*.txt *.cfg site-packages/acme/__init__.py; echo $SCALE"
    return subprocess.run(command, shell=True, capture_output=True, check=True).stdout


@functools.cache
def _model():
    return torch.load("w.pt")


def lazy(n):
    return _model().item()


def lazy_and_text(n):
    return lazy(n), text(n)


_inner = joblib.Memory("inner", verbose=0).cache(lambda n: (torch, text(n))[1])


def nested(n):
    return _inner(n)


def scratch_files(n):
    """Reads nothing that it has not written."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.txt").write_text("x")
        shutil.copy(Path(folder, "a.txt"), "copy.txt")
    os.makedirs("out", exist_ok=True)
    torch.save(torch.ones(1), "scratch.pt")
    save_file({"w": torch.load("scratch.pt")}, "scratch.safetensors")
    pyarrow.parquet.write_table(pyarrow.table({"x": [n]}), "scratch.parquet")
    Path("data/made.txt").write_text("x")
    rows = pyarrow.parquet.read_table("scratch.parquet").num_rows
    names = [name for name in os.listdir("data") if not name.startswith("made")]
    return Path("copy.txt").read_text(), len(load_file("scratch.safetensors")), rows, len(names)


def fetched_if_missing(n):
    if not os.path.exists("fetched.txt"):
        Path("fetched.txt").write_text("1")
    return Path("fetched.txt").read_text()


def edited_in_place(n):
    with closing(sqlite3.connect("t.db")) as connection, connection:
        connection.execute("update t set x = x + ?", (n == 0,))
    return n


def by_opencv(n):
    import cv2

    return cv2.imread("a.png").max()


def by_h5py(n):
    import h5py

    with h5py.File("a.h5") as file:
        return file["x"][()]


def by_soundfile(n):
    import soundfile

    return soundfile.read("a.wav", dtype="int16")[0].max()


def by_onnxruntime(n):
    import onnxruntime

    return onnxruntime.InferenceSession("a.onnx").run(None, {})


def by_polars(n):
    import polars

    return polars.scan_parquet("t.parquet").collect().item()


def by_duckdb(n):
    import duckdb

    return duckdb.connect().sql("select sum(x) from 'tables/*.parquet'").fetchall()


def by_faiss(n):
    import faiss

    return faiss.read_index("a.index").ntotal


def by_lmdb(n):
    import lmdb

    with lmdb.open("a.lmdb", readonly=True, lock=False) as database, database.begin() as reader:
        return reader.get(b"x")


def by_sentencepiece(n):
    import sentencepiece

    return sentencepiece.SentencePieceProcessor(model_file="a.model").id_to_piece(3)


def sought_natively(n):
    return pyarrow.fs.LocalFileSystem().get_file_info("flag").type.name


def listed_natively(n):
    return len(pyarrow.fs.LocalFileSystem().get_file_info(pyarrow.fs.FileSelector("data")))


def by_another_program(n):
    return subprocess.check_output(["sort", "a.txt"])


def by_a_shell(n):
    return subprocess.check_output("cat < a.txt | sort", shell=True, cwd="data")


def by_a_script(n):
    return subprocess.check_output(["./tool"])


def _in_worker(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply(numpy.loadtxt, ["a.txt"]), pool.apply(pyarrow.csv.read_csv, ["t.csv"])[
            "x"
        ][0]


def in_forked_worker(n):
    return n or _in_worker("fork")


def in_spawned_worker(n):
    return n or _in_worker("spawn")


def in_worker_of_a_fork_server(n):
    return n or _in_worker("forkserver")


def in_reused_workers(n):
    return joblib.Parallel(2)([joblib.delayed(numpy.loadtxt)(f"data/{n}.txt")])


def named_like_a_log(n):
    return Path("server.log").read_text(), Path("poetry.lock").exists()


def named_like_a_secret(n):
    return Path("label.key").read_text(), os.environ.get("MODEL_KEY")


def by_pydantic_settings(n):
    import pydantic_settings

    class Settings(pydantic_settings.BaseSettings):
        scale: int = 1

    return Settings().scale


def by_omegaconf(n):
    from omegaconf import OmegaConf

    return OmegaConf.create({"scale": "${oc.env:SCALE,1}"}).scale


def with_settings(n):
    import pandas
    import sklearn

    options = pandas.get_option("display.precision"), sklearn.get_config()["assume_finite"]
    return options, str(numpy.ones(1) / 3), str(torch.ones(1) / 3), decimal.Decimal(1) / 3


def noise(n):
    logging.basicConfig(filename="train.log")
    logging.warning("row %d", n, stack_info=True)
    for path in ("train.log", "/proc/self/stat", "/proc/uptime", "/dev/urandom"):
        with open(path, "rb") as file:
            file.read(10)
    tempfile.gettempdir()  # reads TMPDIR
    os.path.expanduser("~")  # reads HOME
    return len([name for name in os.listdir("data") if name.endswith(".txt")])


def credentials(n):
    assert all(os.environ[name] for name in ("HF_TOKEN", "OPENAI_API_KEY", "DB_PASSWORD"))
    assert Path("~/.netrc").expanduser().read_text() and Path("token").read_text()
    settings = dict(line.split("=") for line in Path(".env").read_text().split())
    return settings["MODEL"], os.environ["PAD_TOKEN"]


def rewritten_meanwhile(n):
    found = text(n)
    if n == 0:  # as another job would, of which the run knows nothing
        subprocess.run(
            "[ ! -e edit.loc? ] || printf 2 > a.tx?", shell=True, check=True, executable="bash"
        )
    return found


def fails_at_last_row(n):
    """Goes wrong once the first shard is on record."""
    if n == 3 and os.path.exists("fail.lock"):
        subprocess.run("until ls rows/*/*/*.shard; do sleep 0.02; done", shell=True, timeout=120)
        if Path("fail.lock").read_text() == "kill":
            os.kill(os.getppid(), signal.SIGKILL)
            os._exit(1)
        raise RuntimeError("interrupted")
    return text(n)


def waits_for_other_job(n):
    subprocess.run(
        "touch arrived-$SCALE; until [ -e arrived-[1] -a -e arrived-[2] ]; do sleep 0.02; done",
        shell=True,
        timeout=120,
    )
    return variable(n)
