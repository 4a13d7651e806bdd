"""configure(ignore=...), and the line that says why a cache missed."""

import argparse
import ast
import importlib
import multiprocessing
import socket

import pytest
import torch
from compiled_pickle import configure, explain, fingerprint
from pairs import Plain, define


def script(output_dir="a", start=0.0, scale=1):
    arguments = argparse.Namespace(output_dir=output_dir, scale=scale)
    source = """
def log(): return args.output_dir, START
def f(row):
    log()
    return {"y": (torch.tensor(row["x"]) * args.scale).item()}"""
    return define(source, args=arguments, START=start, torch=torch)


@pytest.mark.parametrize(
    ("pattern", "change"),
    [
        ("*.output_dir", {"output_dir": "b"}),
        ("f.__globals__['args'].output_dir", {"output_dir": "b"}),
        ("f.__globals__['log'].__globals__['args'].output_???", {"output_dir": "b"}),
        ("*START*", {"start": 1.0}),
        ("*[[]'START'[]]", {"start": 1.0}),
    ],
)
def test_what_matches_does_not_count(pattern, change):
    assert fingerprint(script()) != fingerprint(script(**change))
    with configure(ignore=[pattern]):
        assert fingerprint(script()) == fingerprint(script(**change))
        assert explain(script(), script(**change)) == []
        assert fingerprint(script()) != fingerprint(script(scale=2))


def test_a_pattern_that_matches_nothing_changes_nothing():
    before = fingerprint(script())
    with configure(ignore=["*.missing", "output_dir", "file:*", "env:*"]):
        assert fingerprint(script()) == before


def test_an_ignored_part_may_be_absent_or_unreadable():
    with socket.socket() as live, configure(ignore=["*.client", "*['log-dir']"]):
        with_parts = Plain(k=1, client=live, options={"log-dir": live, "n": 1})
        assert fingerprint(with_parts) == fingerprint(Plain(k=1, options={"n": 1}))


def test_an_ignored_part_still_counts_where_else_it_is_held():
    with configure(ignore=["*.log"]):
        a, b = ([1], [2])
        assert fingerprint(Plain(log=a, table=a)) != fingerprint(Plain(log=b, table=b))


def test_an_imported_modules_attribute_and_a_patch_can_be_ignored(helper, monkeypatch):
    steps = importlib.import_module(helper("START = 0"))
    function = define("def f(): return steps.START, layer", steps=steps, layer=torch.nn.GELU())
    with configure(ignore=["steps.START", "torch.nn.functional.gelu"]):
        before = fingerprint(function)
        steps.START = 1
        monkeypatch.setattr(torch.nn.functional, "gelu", lambda x: x)
        assert fingerprint(function) == before


@pytest.mark.parametrize("patterns", ["*.a", [1], [""], None])
def test_patterns_must_be_a_list_of_text(patterns):
    with pytest.raises(TypeError, match="list of patterns"):
        configure(ignore=patterns)


def test_patterns_reach_a_worker():
    value = argparse.Namespace(a=1, b=2)
    with configure(ignore=["*.b"]), multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(fingerprint, [value]) == fingerprint(argparse.Namespace(a=1))


def generating(function):
    return lambda: (function({"x": x}) for x in (1.0, 2.0))


def entry_of(cache, rows, folder, function):
    """Something that is the same for two calls only if the second hit the first's entry."""
    import datasets

    if cache == "from_generator":
        return datasets.Dataset.from_generator(generating(function), cache_dir=folder).cache_files
    if cache == "fn_kwargs":
        return rows.map(lambda row, step: step(row), fn_kwargs={"step": function}).cache_files
    if cache == "joblib":
        import joblib

        return joblib.Memory(folder, verbose=0).cache(function).call_and_shelve({"x": 1.0}).args_id
    return getattr(rows, cache)(function).cache_files


@pytest.mark.datasets
@pytest.mark.filterwarnings("ignore:Cannot detect name collisions")
@pytest.mark.parametrize(
    "cache",
    [
        "map",
        "filter",
        "fn_kwargs",
        "from_generator",
        pytest.param("joblib", marks=pytest.mark.ecosystem),
    ],
)
def test_a_miss_gives_the_pattern_that_makes_it_hit(rows, tmp_path, capsys, cache):
    def run(**settings):
        return entry_of(cache, rows, tmp_path, script(**settings)), capsys.readouterr().err

    first, said = run()
    assert said == "" and run() == (first, "")
    second, said = run(output_dir="b", start=1.0)
    assert second != first and len(said.splitlines()) == 1 and "misses the cache" in said
    with configure(ignore=ast.literal_eval(said.partition("ignore=")[2].rstrip(")\n"))):
        assert run(output_dir="c", start=2.0) == (second, "")
        assert run(scale=2)[0] != second
    with configure(explain_misses=False):
        assert run(scale=3)[1] == ""


@pytest.mark.datasets
def test_plain_keyword_arguments_can_be_ignored(rows):
    def mapped(folder):
        arguments = {"args": argparse.Namespace(output_dir=folder)}
        return rows.map(lambda row, args: {"y": torch.ones(1)}, fn_kwargs=arguments).cache_files

    with configure(ignore=["*.output_dir"]):
        assert mapped("a") == mapped("b")


@pytest.mark.datasets
def test_edited_code_has_no_pattern_and_other_transforms_say_nothing(rows, capsys):
    for factor in (1, 2):
        rows.map(define(f"def f(row): return {{'y': {factor}}}"))
    assert capsys.readouterr().err == ""
    for factor in (1, 2):
        rows.map(define(f"def f(row): return {{'y': torch.ones({factor})}}", torch=torch))
    assert capsys.readouterr().err == "compiled_pickle: map(f) misses the cache; f: code differs\n"


@pytest.mark.datasets
def test_a_hit_writes_nothing_and_a_blocked_folder_does_no_harm(rows, tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    (tmp_path / "rows" / "compiled_pickle").touch()
    assert rows.map(script(scale=3))["y"][:] == [3, 6]
    (tmp_path / "rows" / "compiled_pickle").unlink()
    rows.map(script())
    before = files()
    rows.map(script())
    assert files() == before


@pytest.mark.datasets
def test_a_helper_counts_when_only_an_argument_uses_torch(rows, helper):
    steps = importlib.import_module(helper("K = 1\ndef step(row, model): return {'y': K}"))
    for steps.K in (2, 5):
        assert rows.map(steps.step, fn_kwargs={"model": torch.nn.ReLU()})[0]["y"] == steps.K


def offered(said):
    return ast.literal_eval(said.partition("ignore=")[2].rstrip(")\n") or "[]")


ADVICE = """
    import datetime, functools, torch
    model, activation, log, options = torch.nn.Linear(1, 1), torch.relu, [], {"day": None}
    @functools.cache
    def loaded(): return torch.nn.Identity()
    def note(): return log
    def f(row, extra=None):
        print("ran", note(), log, options)
        return {"y": activation(loaded()(model(torch.ones(1)))).item()}
"""


@pytest.mark.datasets
@pytest.mark.parametrize(
    ("edit", "place", "is_offered"),
    [
        ("log.append(N)", "['log']", True),
        ("options['day'] = datetime.date(2000, 1, N)", "['options']['day']", True),
        ("options[str(N)] = N", "['options']", False),
        ("options['day'] = torch.full((), N)", "['options']['day']", False),
        ("model.bias.data += N", "['model'].bias", False),
        ("model.training = N", "['model'].training", False),
        ("activation = [torch.sin, torch.cos][N % 2]", "['activation']", False),
        ("loaded().scale = N", "['loaded']", False),
    ],
)
def test_advice_names_the_place_hides_no_weights_or_code_and_works(
    rows, helper, capsys, edit, place, is_offered
):
    steps = importlib.import_module(helper(ADVICE))

    def after(code, number):
        if "loaded" not in code:  # as in a new process
            steps.loaded.cache_clear()
        exec(code.replace("N", str(number)), vars(steps))
        rows.map(steps.f)
        return capsys.readouterr()

    after("", 0)
    said = after(edit, 1).err
    assert place in said.partition(". If")[0] and bool(offered(said)) == is_offered
    if is_offered:
        with configure(ignore=offered(said)):
            assert after(edit, 2) == ("", "")


@pytest.mark.datasets
def test_a_pattern_that_was_only_offered_changes_nothing(rows):
    settings = Plain()
    function = define(
        "def f(row): return {'y': torch.tensor(vars(settings).get('k', 1))}",
        settings=settings,
        torch=torch,
    )
    found = []
    for attributes in ({}, {"k": 2}, {}):
        settings.__dict__ = attributes
        found.append(rows.map(function)[0]["y"])
    assert found == [1, 2, 1]


@pytest.mark.datasets
def test_a_miss_is_explained_against_the_closest_earlier_run(rows, capsys):
    for settings in ({}, {"start": 1.0, "scale": 2}, {"output_dir": "b"}):
        rows.map(script(**settings))
    assert offered(capsys.readouterr().err.splitlines()[-1]) == [
        "f.__globals__['log'].__globals__['args'].output_dir"
    ]


@pytest.mark.datasets
def test_the_batch_size_can_be_ignored(rows, capsys):
    function = define("def f(batch): return {'y': torch.tensor(batch['x'])}", torch=torch)
    rows.map(function, batched=True)
    second = rows.map(function, batched=True, batch_size=8)
    with configure(ignore=offered(capsys.readouterr().err)):
        assert rows.map(function, batched=True, batch_size=9).cache_files == second.cache_files
