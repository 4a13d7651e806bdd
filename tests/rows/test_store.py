"""Stored calls can be seen and bounded, and losing any of them costs only a recompute."""

import json
import os
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import compiled_pickle
import datasets
import pytest
from compiled_pickle._cli import main
from corpora import embed, embed_row, expected, saved, vectors

pytestmark = pytest.mark.datasets

TENS = {"batched": True, "batch_size": 10}


def files_in(folder):
    return sorted(folder.rglob("*.calls"))


def size_of(folder):
    return sum(path.stat().st_size for path in files_in(folder))


def shifted(batch, by):
    return {"y": vectors([n + by for n in batch["n"]])}


def in_child(job):
    if (child := os.fork()) == 0:
        status = 1
        try:
            job()
            status = 0
        finally:
            os._exit(status)
    return child


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main(["cache", *map(str, arguments)]) == status
        return capsys.readouterr().out

    return run


def test_list_shows_each_transform(command, own_row_cache):
    assert json.loads(command("list", "--json")) == []
    saved(range(30)).map(embed, **TENS), saved(range(12)).filter(embed_row)
    found = json.loads(command("list", own_row_cache, "--json"))
    assert {(x["transform"], x["rows"]) for x in found} == {
        ("filter(corpora.embed_row)", 12),
        ("map(corpora.embed)", 30),
    }
    assert sum(each["bytes"] for each in found) == size_of(own_row_cache)
    assert "map(corpora.embed)" in command("list") and time.strftime("%Y-") in command("list")


def test_prune_takes_the_least_recently_used(command, own_row_cache):
    saved(range(30)).map(embed, **TENS)
    (old,) = files_in(own_row_cache)
    saved(range(30)).map(embed_row)
    os.utime(old, (time.time() - 3 * 86_400,) * 2)
    command("prune", status=2)
    assert (
        "map(corpora.embed) " in command("prune", "--older-than", "2d", "--dry-run")
        and old.exists()
    )
    command("prune", "--older-than", "4d")
    assert old.exists()
    command("prune", "--max-size", size_of(own_row_cache) - 1)
    assert not old.exists() and len(files_in(own_row_cache)) == 1
    command("prune", "--max-size", "0")
    assert not list(own_row_cache.glob("compiled_pickle/*"))


def test_prune_leaves_what_a_job_is_using(command, own_row_cache, calls):
    def waiting(batch):
        if batch["n"][0] == 40:
            os.kill(os.getpid(), signal.SIGSTOP)
        return embed(batch)

    saved(range(30)).map(waiting, **TENS)
    rows = saved([*range(30, 50), *range(30)])
    child = in_child(lambda: rows.map(waiting, **TENS))
    os.waitpid(child, os.WUNTRACED)
    before = files_in(own_row_cache)
    command("prune", "--max-size", "0")
    os.kill(child, signal.SIGCONT)
    assert os.waitpid(child, 0)[1] == 0 and set(before) <= set(files_in(own_row_cache))
    assert list(rows.map(waiting, **TENS)["y"]) == expected(rows["n"])


def test_the_size_is_kept_to(own_row_cache, calls):
    with compiled_pickle.configure(row_cache_size="20kB"):
        for by in range(8):
            saved(range(50)).map(shifted, fn_kwargs={"by": by}, **TENS)
            assert 0 < size_of(own_row_cache) <= 20_000
        calls(), saved(range(50)).map(shifted, fn_kwargs={"by": 7}, **TENS)
        assert len(calls()) == 1
        assert len(saved(range(2000)).map(embed, **TENS)) == 2000
        assert size_of(own_row_cache) <= 20_000


@pytest.mark.parametrize("size", [-1, "20 gigs", 1.5, None, True])
def test_a_bad_size_is_refused(size):
    with pytest.raises((TypeError, ValueError), match="size"):
        compiled_pickle.configure(row_cache_size=size)


def test_a_damaged_or_cut_file_costs_a_recompute(own_row_cache):
    saved(range(40)).map(embed, **TENS)
    (path,) = files_in(own_row_cache)
    whole, chance = path.read_bytes(), random.Random(0)
    for turn in range(24):
        data, at = bytearray(whole), chance.randrange(len(whole))
        data[at:] = b"" if turn % 3 == 0 else bytes([data[at] ^ 0x55]) + data[at + 1 :]
        shutil.rmtree(path.parent)
        path.parent.mkdir()
        path.write_bytes(data)
        assert list(saved(range(40)).map(embed, **TENS)["y"]) == expected(range(40))


def test_a_file_that_cannot_grow_or_be_made_costs_only_the_rows(own_row_cache):
    def job():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        wide = lambda batch: {"y": [x * 50 for x in vectors(batch["n"])]}
        assert len(rows.map(wide, features=features, **TENS)) == 500
        assert not files_in(own_row_cache)

    rows = saved(range(500))  # its result takes half of what its stored calls do
    features = datasets.Features(**rows.features, y=datasets.Sequence(datasets.Value("float32")))
    assert os.waitpid(in_child(job), 0)[1] == 0
    shutil.rmtree(own_row_cache)
    own_row_cache.write_text("not a folder")
    assert list(saved(range(20)).map(embed, **TENS)["y"]) == expected(range(20))


def test_four_jobs_share_a_cache(calls):
    def job(start):
        for stop in (40, 60):
            numbers = range(start, start + stop)
            assert list(saved(numbers).map(embed_row)["y"]) == expected(numbers)

    children = [in_child(lambda start=start: job(start)) for start in (0, 10, 20, 30)]
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
    calls(), saved(range(90)).map(embed_row)
    assert len(calls()) == 1


def test_a_killed_run_leaves_no_temporary_file_and_a_live_one_keeps_its_own():
    def stopping(batch, at):
        if batch["n"][0] == at:
            os.kill(os.getpid(), signal.SIGSTOP)
        return embed(batch)

    rows = saved(range(40))
    folder = Path(rows.cache_files[0]["filename"]).parent
    child = in_child(lambda: rows.map(stopping, fn_kwargs={"at": 30}, **TENS))
    os.waitpid(child, os.WUNTRACED)
    rows.map(embed, **TENS)
    assert len(list(folder.glob("tmp*"))) == 1
    os.kill(child, signal.SIGKILL), os.waitpid(child, 0)
    rows.map(embed_row)
    assert not list(folder.glob("tmp*"))


def test_cleanup_cache_files_takes_the_records():
    rows = saved(range(20))
    rows.map(embed, **TENS)
    folder = Path(rows.cache_files[0]["filename"]).parent
    assert rows.cleanup_cache_files() == 1 and os.listdir(folder) == ["rows.arrow"]
