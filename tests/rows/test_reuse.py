"""Which calls are made again, and which never are."""

import functools
import os
import random
import subprocess
import sys
import time
import uuid
from pathlib import Path

import compiled_pickle
import datasets
import numpy
import pytest
import torch
from corpora import MODEL, embed, embed_row, expected, saved, vectors

pytestmark = pytest.mark.datasets

TENS = {"batched": True, "batch_size": 10}


@compiled_pickle.rowwise
def embed_each(batch):
    return embed(batch)


def flat(calls):
    return sorted(n for call in calls for n in call)


def test_appended_rows_cost_their_batch_and_one_check(calls, capsys):
    saved(range(42)).map(embed, **TENS)
    calls(), capsys.readouterr()
    result = saved([*range(40), 50, 51, 52]).map(embed, **TENS)
    assert list(result["y"]) == expected([*range(40), 50, 51, 52])
    assert [len(each) for each in calls()] == [10, 3]
    assert capsys.readouterr().err == "compiled_pickle: map(corpora.embed): reused 40 of 43 rows\n"
    assert datasets.Dataset.from_file(result.cache_files[0]["filename"])[:] == result[:]


def test_rows_are_not_regrouped_unless_the_transform_says_so(calls):
    saved(range(40)).map(embed, **TENS)
    calls()
    saved(range(1, 41)).map(embed, **TENS)
    assert flat(calls()) == list(range(1, 41))


def test_rowwise_packs_what_is_left_into_full_batches(calls):
    saved(range(0, 60, 2)).map(embed_each, **TENS)
    assert [len(each) for each in calls()] == [10, 10, 10]
    rows = saved(range(60)).shuffle(1)
    result = rows.map(embed_each, batched=True, batch_size=8)
    check, *new = calls()
    assert list(result["y"]) == expected(rows["n"])
    assert len(check) == 2 and [len(each) for each in new] == [8, 8, 8, 6]
    assert flat(new) == list(range(1, 60, 2))


@compiled_pickle.rowwise
def embed_and_clip(batch):
    return {"n": [n if n % 10 < 9 else 0 for n in batch["n"]], **embed(batch)}


def test_the_check_passes_on_rows_that_a_stored_batch_has_left_alone(calls):
    saved(range(40)).map(embed_and_clip, **TENS)
    calls()
    result = saved(range(40)).map(embed_and_clip, **TENS)
    assert [len(each) for each in calls()] == [2]
    assert list(result["n"]) == [n if n % 10 < 9 else 0 for n in range(40)]


def test_a_value_that_python_cannot_hold_raises_only_if_it_is_read():
    import pyarrow

    times = pyarrow.array([2**60 if n == 7 else 0 for n in range(10)], pyarrow.timestamp("s"))

    def year(row):
        return {**embed_row(row), "year": None if row["n"] == 7 else row["time"].year}

    result = saved(range(10)).add_column("time", times).map(year, remove_columns="time")
    assert list(result["year"]) == [1970] * 7 + [None] + [1970] * 2


@pytest.mark.parametrize("size", [1, 3])
def test_small_batches_of_stored_rows_keep_their_order_beside_new_ones(size, calls):
    saved(n for n in range(300) if n % 100).map(embed_and_clip, **TENS)
    calls()
    rows = saved(range(300), text=list(map(str, range(300)))).shuffle(0)
    result = rows.map(embed_and_clip, batched=True, batch_size=size)
    assert flat(calls()[1:]) == [0, 100, 200]
    assert list(result["y"]) == expected(rows["n"]) and list(result["text"]) == list(rows["text"])
    assert list(result["n"]) == [n if n % 10 < 9 else 0 for n in rows["n"]]


def test_a_data_set_in_memory_is_cached_only_under_rowwise(calls):
    rows = datasets.Dataset.from_dict({"n": list(range(30))})
    for function, made in ((embed, 30), (embed_each, 2)):
        rows.map(function, **TENS), calls()
        assert list(rows.map(function, **TENS)["y"]) == expected(range(30))
        assert len(flat(calls())) == made


@pytest.mark.parametrize("verb", ["map", "filter"])
def test_rowwise_refuses_another_number_of_rows(verb):
    @compiled_pickle.rowwise
    def shorter(batch):
        found = vectors(batch["n"])[1:]
        return {"y": found} if verb == "map" else found

    with pytest.raises(ValueError, match=r"shorter is marked @rowwise.*returned 9 for 10"):
        getattr(saved(range(10)), verb)(shorter, **TENS)


def test_rowwise_marks_methods_objects_and_partials(calls):
    class Embedder:
        @compiled_pickle.rowwise
        def __call__(self, batch):
            return embed(batch)

        def plain(self, batch):
            return embed(batch)

    one = Embedder()
    for function in (one, functools.partial(embed_each), compiled_pickle.rowwise(one.plain)):
        saved(range(20)).map(function, **TENS), calls()
        saved(range(1, 20)).map(function, **TENS)
        assert len(flat(calls())) == 2
    with pytest.raises(TypeError, match="cannot decorate"):
        compiled_pickle.rowwise(len)


@pytest.mark.parametrize("form", [None, "torch"])
@pytest.mark.parametrize("verb", ["map", "filter"])
def test_a_column_that_is_not_read_does_not_count(verb, form, calls):
    for more in ({}, {"other": list(range(20))}):
        calls()
        getattr(saved(range(20), **more).with_format(form), verb)(embed_row)
    assert len(calls()) == 1


@pytest.mark.parametrize(
    "read",
    [
        lambda row: row.get("other", 0),
        lambda row: int("other" in row),
        len,
        lambda row: sum(row.values()),
        lambda row: row.copy().get("other", 0),
        lambda row: len(repr(row)),
        lambda row: row.pa_table.num_columns,
        lambda row: len(row | {"more": 1}),
    ],
)
def test_every_way_to_find_a_column_counts(read):
    def transform(row):
        return {"y": vectors([row["n"] + (read(row) if row["n"] == 3 else 0)])[0]}

    for more in ({}, {"other": [7] * 6}, {"other": [70] * 6}):
        rows = saved(range(6), **more)
        found = rows.map(transform)["y"]
        assert list(found) == list(rows.map(transform, load_from_cache_file=False)["y"])


def test_any_num_proc_shares_rows(calls):
    saved(range(30)).map(embed_row, num_proc=3), calls()
    assert list(saved(range(31)).map(embed_row)["y"]) == expected(range(31))
    assert len(calls()) == 2
    assert list(saved(range(32)).map(embed_row, num_proc=2)["y"]) == expected(range(32))
    assert len(calls()) == 3


READERS = {
    "Python": lambda path: int(Path(path).read_text()),
    "native code": lambda path: int(numpy.fromstring(_natively(path), sep=" ")[0]),
    "a program": lambda path: int(subprocess.check_output(["cat", path])),
}


def _natively(path):
    import pyarrow

    return pyarrow.OSFile(path).read().decode()


@pytest.mark.parametrize("reader", READERS)
def test_only_the_calls_that_read_a_changed_file_are_made(reader, calls):
    read = READERS[reader]

    def load(row):
        return {"y": vectors([read(f"{row['n']}.txt") * read("scale.txt")])[0]}

    values, rows = list(range(30)), saved(range(30))
    for name, value in [*enumerate(values), ("scale", 1)]:
        Path(f"{name}.txt").write_text(str(value))
    rows.map(load), calls()
    for n in (0, 7, 29):
        values[n] += 100
        Path(f"{n}.txt").write_text(str(values[n]))
    assert list(rows.map(load)["y"]) == expected(values)
    assert flat(calls())[1:] == [100, 107, 129]
    rows.map(load)
    assert not calls()
    Path("8.txt").write_text("108")  # a file that only a reused call has read
    assert rows.map(load)[8]["y"] == expected([108])[0] and len(calls()) == 2
    Path("scale.txt").write_text("2")
    rows.map(load)
    assert len(calls()) == 30


@pytest.mark.parametrize("slow", [0, 1], ids=["on another thread", "at once"])
def test_each_of_very_many_files_counts(slow, calls, monkeypatch):
    monkeypatch.setattr("compiled_pickle._inputs.background_digests._SLOW_SECONDS_A_FILE", slow)

    def load(batch):
        return {"y": vectors([int(Path(f"{n}.txt").read_text()) for n in batch["n"]])}

    for n in range(5000):
        Path(f"{n}.txt").write_text(str(n))
    time.sleep(0.05)  # a file that has just been written is read with more care
    rows = saved(range(5000))
    rows.map(load, batched=True, batch_size=2500), calls()
    rows.map(load, batched=True, batch_size=2500)
    assert not calls()
    for n in (1100, 4400):
        Path(f"{n}.txt").write_text("-1")
        assert rows.map(load, batched=True, batch_size=2500)[n]["y"] == expected([-1])[0]


def test_a_variable_counts_for_every_call(calls, monkeypatch):
    def shifted(row):
        return {"y": vectors([row["n"] + (int(os.environ["SHIFT"]) if row["n"] > 7 else 0)])[0]}

    for shift in (1, 2):
        monkeypatch.setenv("SHIFT", str(shift))
        assert saved(range(10)).map(shifted)[9]["y"] == expected([9 + shift])[0]


def lazily(load):
    held = {}

    def transform(batch):
        if not held:
            held["model"] = load(batch)
        return {"y": [held["model"](torch.tensor(y)).tolist() for y in vectors(batch["n"])]}

    return transform


def test_a_lazy_load_belongs_to_every_call(calls):
    def load(_):
        return torch.load("model.pt", weights_only=False)

    for seed, count, made in ((1, 40, 4), (1, 50, 2), (2, 50, 5)):
        torch.manual_seed(seed)
        torch.save(model := torch.nn.Linear(2, 1), "model.pt")
        found = saved(range(count)).map(lazily(load), **TENS)["y"]
        assert list(found) == [model(torch.tensor(y)).tolist() for y in expected(range(count))]
        assert len(calls()) == made


def test_what_is_fitted_on_the_first_batch_is_in_the_key():
    def fit(batch):
        return torch.nn.Threshold(1e9, float(sum(batch["n"])))

    for first in (0, 5):
        found = saved([first, *range(1, 40)]).map(lazily(fit), **TENS)
        assert found[39]["y"] == [45.0 + first] * 2


def test_a_run_that_raised_goes_on(calls):
    def fragile(batch):
        if batch["n"][0] < 0:
            raise KeyboardInterrupt
        return embed(batch)

    with pytest.raises(KeyboardInterrupt):
        saved([*range(40), -1]).map(fragile, **TENS)
    calls()
    assert list(saved(range(41)).map(fragile, **TENS)["y"]) == expected(range(41))
    assert len(flat(calls())) == 11


@pytest.mark.parametrize(
    "unseen",
    [
        time.time,
        time.perf_counter,
        lambda: uuid.uuid4().hex,
        lambda: numpy.random.default_rng().random(),
    ],
)
def test_what_cannot_be_observed_is_caught_by_the_check(unseen, calls):
    def stamped(row):
        return embed_row(row) | {"stamp": unseen()}

    first = saved([1] * 5 + [2] * 5).map(stamped)["stamp"]
    time.sleep(0.01)
    second = saved([1] * 5 + [2] * 6).map(stamped)["stamp"]
    assert len(calls()) == 21 and len({*first, *second}) == 21


def gathers():
    seen = []
    return lambda row: (seen.append(row["n"]), embed_row(row) | {"at": len(seen)})[1]


def fills():
    table = numpy.zeros(20)

    def transform(row):
        table[row["n"]] = 1
        return embed_row(row)

    return transform


def trains():
    weight = torch.nn.Parameter(torch.zeros(1))
    return lambda row: (weight.data.add_(row["n"] > 0), embed_row(row))[1]


def writes():
    return lambda row: (Path(f"{row['n']}.out").write_text("x"), embed_row(row))[1]


def notes_one_row():
    def transform(row):
        if row["n"] == 3:
            with open("failed.txt", "a") as file:
                print(row["n"], file=file)
        return embed_row(row)

    return transform


def draws():
    return lambda row: (random.random(), embed_row(row))[1]


def sums():
    total = 0

    def transform(row):
        nonlocal total
        total += len([0] * row["n"])
        return embed_row(row)

    return transform


@pytest.mark.parametrize("make", [gathers, fills, trains, writes, notes_one_row, draws, sums])
def test_a_run_with_effects_reuses_nothing_and_says_why(make, calls, capsys):
    saved(range(10)).map(make()), calls()
    with compiled_pickle.configure(explain_misses=True):
        saved(range(11)).map(make())
    assert flat(calls()) == list(range(11))
    assert "cannot reuse rows, since it" in capsys.readouterr().err


def test_no_call_is_reused_once_a_new_row_has_changed_the_state():
    def make():
        failed = []

        def transform(row):
            if row["n"] < 0:
                failed.append(row["n"])
            return embed_row(row) | {"failures": len(failed)}

        return transform

    saved(range(10)).map(make())
    found = saved([0, 1, 2, -1, 3, 4, 5]).map(make())["failures"]
    assert list(found) == [0, 0, 0, 1, 1, 1, 1]


def test_a_count_of_calls_does_not_prevent_reuse():
    count = 0

    def counting(batch):
        nonlocal count
        count += 1
        return embed(batch)

    for rows, total in ((40, 4), (50, 6), (50, 7)):
        saved(range(rows)).map(counting, **TENS)
        assert count == total


def test_other_weights_or_code_reuse_nothing(calls):
    saved(range(10)).map(embed_row), calls()
    MODEL.bias += 1
    try:
        assert list(saved(range(11)).map(embed_row)["y"]) == expected(range(11))
    finally:
        MODEL.bias -= 1
    assert len(calls()) == 11


def test_datasets_switches_mean_what_they_say(calls, own_row_cache):
    saved(range(10)).map(embed_row, keep_in_memory=True)
    datasets.disable_caching()
    try:
        saved(range(10)).map(embed_row), saved(range(10)).map(embed_each, **TENS)
    finally:
        datasets.enable_caching()
    assert not own_row_cache.exists()
    saved(range(10)).map(embed_row), calls()
    saved(range(10)).map(embed_row, load_from_cache_file=False)
    assert len(calls()) == 10


def test_output_that_is_large_for_its_time_is_not_stored(own_row_cache):
    pixels = lambda row: {"pixels": torch.zeros(500_000).numpy()}
    saved(range(20)).map(pixels)
    assert sum(path.stat().st_size for path in own_row_cache.rglob("*.calls")) < 5_000_000


def test_the_progress_bar_counts_reused_rows(capsys, monkeypatch):
    saved(range(40)).map(embed, **TENS)
    monkeypatch.setattr(sys.modules["datasets.utils.tqdm"], "are_progress_bars_disabled", bool)
    rows = saved(range(45))
    capsys.readouterr()
    rows.map(embed, **TENS)
    assert "45/45" in capsys.readouterr().err
