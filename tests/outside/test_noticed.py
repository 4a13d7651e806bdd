"""A changed input is computed again, and so is the step after it. Each run is a new process, and
its rows are compared with those of a direct call."""

import ast
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
import torch
from outside_project import Project

pytestmark = [pytest.mark.datasets, pytest.mark.ecosystem]


def writing(name):
    return lambda project, value: project.write({name: value * 11**value})


def saving(name, *others):
    def change(project, value):
        project.save(name, value)
        for other in others:
            project.save(other, 0)

    return change


def creating(name):
    return lambda project, value: project.write({name: None if value == 1 else "x"})


def setting(first):
    def change(project, value):
        project.environment.clear()
        if (text := first if value == 1 else "2") is not None:
            project.environment["SCALE"] = text

    return change


def linking(project, value):
    project.link("latest", f"data/{value}.txt")


def editing(project, value):
    project.write({"plugin.py": f"VALUE = {value}"})


def upgrading(project, value):
    project.install(value, f"{value}.0")


def installing(project, value):
    project.install(1, "1")
    if value == 1:
        shutil.rmtree(project.folder / "site-packages")


def among_many(project, value):
    if not (project.folder / "many").exists():
        project.write({f"many/{index}.txt": index for index in range(2100)})
    project.write({"many/1700.txt": value})


# The transform, what changes its input from 1 to 2, and the pattern that ignores that.
CASES = [
    ("text", writing("a.txt"), "file:a.txt"),
    ("descriptor", writing("a.txt"), "file:a.txt"),
    ("for_update", writing("a.txt"), "file:a.txt"),
    ("size", writing("a.txt"), "file:a.txt"),
    ("in_other_folder", writing("data/a.txt"), "file:data/a.txt"),
    ("in_thread", writing("a.txt"), "file:a.txt"),
    ("in_older_thread", writing("a.txt"), "file:a.txt"),
    ("by_library_in_pool", writing("a.txt"), "file:a.txt"),
    ("compiled_text", writing("a.txt"), "file:a.txt"),
    ("very_many", among_many, "file:many/1700.txt"),
    ("resolved", linking, "file:latest"),
    ("exists", creating("flag"), "file:flag"),
    ("exists", creating("other_flag"), "file:other_flag"),
    ("tried", creating("flag"), "file:flag"),
    ("listed", creating("data/new.txt"), "file:data"),
    ("weights", saving("w.pt"), "file:w.pt"),
    ("safetensors", saving("w.safetensors"), "file:w.safetensors"),
    ("mapped_tensor", saving("w.bin"), "file:w.bin"),
    ("array", saving("w.npy", "w.bin"), "file:w.npy"),
    ("array", saving("w.bin", "w.npy"), "file:w.bin"),
    ("tokenizer", saving("tokenizer.json"), "file:tokenizer.json"),
    ("vocabulary", saving("vocab.json"), "file:vocab.json"),
    ("database", saving("t.db"), "file:t.db"),
    ("parquet", saving("t.parquet"), "file:t.parquet"),
    ("parquet_folder", saving("tables/t.parquet"), "file:tables/t.parquet"),
    ("arrow", saving("t.arrow"), "file:t.arrow"),
    ("csv", saving("t.csv"), "file:t.csv"),
    ("variable", setting(None), "env:SCALE"),
    ("variable_is_set", setting(None), "env:SCALE"),
    ("variables_by_prefix", setting(None), "env:*"),
    ("compiled_variable", setting(None), "env:SCALE"),
]
if hasattr(torch.jit, "save"):  # the newest torch has no TorchScript files
    CASES.append(("scripted", saving("scripted.pt"), "file:scripted.pt"))
# What a run imports stays in the process, so each of these has one of its own.
IMPORTING_CASES = [
    ("imported", editing, "file:plugin.py"),
    ("run_as_script", editing, "file:plugin.py"),
    ("package", upgrading, "package:acme"),
    ("optional_package", installing, "package:acme"),
    ("package_by_name", upgrading, "package:acme"),
    ("package", lambda project, value: project.install(value), "package:acme"),
    ("package", lambda project, value: project.install(value, "1", from_path=True), "package:acme"),
]


def suggested(outcome):
    (line,) = [line for line in outcome.said if "configure(ignore=" in line]
    return ast.literal_eval(line.rpartition("ignore=")[2].rstrip(")"))


def there_and_back(project, steps, changes):
    """For each step, its outcomes before a change, after it, and once it is undone."""
    parts, outcomes = [project.part(step.get("folder", "")) for step in steps], []
    for value in (1, 2, 1):
        for part, change in zip(parts, changes, strict=True):
            change(part, value)
        outcomes.append(project.steps(*steps))
    return list(zip(*outcomes, strict=True))


def check(outcomes, pattern):
    first, second, third = outcomes
    assert second.is_recomputed and second.values != first.values
    assert suggested(second) == [pattern]
    assert third.is_hit and third.fingerprint == first.fingerprint and not third.said


CACHES = [
    {"cache": "by_map", "num_proc": 2},
    {"cache": "by_map", "format": "numpy"},
    {"cache": "by_formatter"},
    {"cache": "by_filter"},
    {"cache": "by_filter", "num_proc": 2},
    {"cache": "by_generator"},
    {"cache": "by_generator", "num_proc": 2},
    {"cache": "by_joblib"},
    {"cache": "by_joblib", "shelve": True},
    {"cache": "by_coroutine"},
]


@pytest.fixture(scope="module")
def outcomes(parent, tmp_path_factory):
    """Those of CACHES and then of CASES, which share three processes."""
    steps = [{"name": "one_for_each_row", **options} for options in CACHES]
    steps += [{"name": name} for name, _, _ in CASES]
    changes = [lambda part, value: part.write({"data/3.txt": 3**value})] * len(CACHES)
    return there_and_back(
        Project(parent, tmp_path_factory.mktemp("cases") / "project"),
        [step | {"folder": str(index)} for index, step in enumerate(steps)],
        changes + [change for _, change, _ in CASES],
    )


@pytest.mark.parametrize("index", range(len(CACHES)), ids=map(str, CACHES))
def test_every_cache_notices(outcomes, index):
    check(outcomes[index], "file:data/3.txt")
    second = outcomes[index][1]
    assert (1 in second.ran) == bool(second.fingerprint)  # joblib has an entry for each row


@pytest.mark.parametrize("index", range(len(CASES)), ids=[case[0] for case in CASES])
def test_a_change_is_computed_again_and_changing_back_hits(outcomes, index):
    check(outcomes[len(CACHES) + index], CASES[index][2])


@pytest.mark.parametrize(("name", "change", "pattern"), IMPORTING_CASES)
def test_what_a_run_imports_counts(project, name, change, pattern):
    check(there_and_back(project, [{"name": name}], [change])[0], pattern)


def test_a_spawned_worker_is_observed(project):
    assert project.run("text", num_proc=1, start="spawn").is_recomputed
    assert project.run("text").is_hit
    project.write({"a.txt": 2})
    assert project.run("text").is_recomputed


@pytest.mark.parametrize("options", [{"cache": "in_memory"}, {"keep_in_memory": True}], ids=str)
def test_the_step_after_a_result_that_is_not_stored_notices(project, options):
    first = project.run("text", **options)
    assert project.run("text", **options).fingerprint == first.fingerprint
    project.write({"a.txt": 2})
    second = project.run("text", **options)
    assert second.is_recomputed and second.fingerprint != first.fingerprint


@pytest.mark.parametrize(
    ("name", "change", "pattern"),
    [
        ("text", writing("a.txt"), "file:*.txt"),
        ("listed", creating("data/new.tmp"), "file:*.tmp"),
        ("variable", setting("1"), "env:SCA*"),
        ("package", upgrading, "package:acme-models"),
    ],
)
def test_ignoring_a_change_finds_the_earlier_result(project, name, change, pattern):
    change(project, 1)
    first = project.run(name)
    change(project, 2)
    ignoring, heeding = project.steps(
        {"name": name, "settings": {"ignore": [pattern]}}, {"name": name}
    )
    assert not ignoring.ran and ignoring.values == first.values
    assert heeding.is_recomputed


def test_a_result_made_under_a_pattern_is_not_trusted_without_it(project):
    project.run("text", settings={"ignore": ["file:a.txt"]})
    project.write({"a.txt": 2})
    assert project.run("text").is_recomputed


@pytest.mark.parametrize("mode", ["autocast", "float64"])
def test_autocast_and_the_default_dtype_count(project, mode):
    plain, other = project.steps({"name": "rounded"}, {"name": "rounded", "mode": mode})
    assert other.is_recomputed and other.values != plain.values
    ignoring = {"ignore": suggested(other)}
    assert project.run("rounded", mode=mode, settings=ignoring).values == plain.values
    again = project.steps({"name": "rounded", "mode": mode}, {"name": "rounded"})
    assert all(each.is_hit for each in again)


def test_declared_inputs_count(project):
    project.install(1, "1")
    project.run("declared")
    assert project.run("declared").is_hit
    for files in ({"a.txt": 2}, {"data/4.txt": 4}, {"new.cfg": 1}, {"new.cfg": 2}):
        project.write(files)
        assert project.run("declared").is_recomputed, files
    project.environment["SCALE"] = "2"
    assert project.run("declared").is_recomputed
    project.install(2, "2")
    assert project.run("declared").is_recomputed


def test_a_file_that_the_value_holds_open_counts(project):
    def output():
        return project.parent.run(project.folder / "held_open.py").stdout.split()

    assert [output(), output()] == [["ran", "1"], ["1"]]
    project.write({"a.txt": 2})
    assert output() == ["ran", "2"]


def test_the_files_behind_held_handles_count(project):
    def output():
        return project.parent.run(project.folder / "held_handles.py").stdout.split()

    for name in ("t.db", "w.safetensors", "w.bin"):
        project.save(name, 1)
    assert [output(), output()] == [["ran", "3.0"], ["3.0"]]
    for total, name in enumerate(("t.db", "w.safetensors", "w.bin"), 4):
        project.save(name, 2)
        assert output() == ["ran", f"{total}.0"]


def test_a_change_that_keeps_size_and_time_is_noticed(project):
    project.run("text")
    before = os.stat(project.folder / "a.txt")
    assert project.run("text").is_hit
    project.write({"a.txt": 2})
    os.utime(project.folder / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.run("text").is_recomputed


def test_a_change_that_is_only_in_a_write_ahead_log_is_noticed(project):
    project.save("t.db", 1)
    with closing(sqlite3.connect(project.folder / "t.db", isolation_level=None)) as connection:
        connection.execute("pragma journal_mode=wal")
        project.run("database")
        assert project.run("database").is_hit
        for value in (2, 3):
            connection.execute("update t set x = ?", (value,))
            assert project.run("database").is_recomputed
        assert project.run("database").is_hit


def test_a_file_that_changes_during_the_run_matches_neither_state(project):
    project.write({"edit.lock": ""})
    assert project.run("rewritten_meanwhile").values == ["'1'", "'2'", "'2'", "'2'"]
    for value in (2, 1):
        project.write({"edit.lock": None, "a.txt": value})
        assert project.run("rewritten_meanwhile").is_recomputed


def test_an_outer_cache_depends_on_what_an_inner_hit_read(project):
    project.run("nested", rows="first")
    project.run("nested")
    project.write({"a.txt": 2})
    assert project.run("nested").is_recomputed


FIRST_USES = [{"rows": "train"}, {"cache": "by_joblib"}, {"cache": "in_memory"}]


@pytest.mark.parametrize("first_use", FIRST_USES, ids=str)
def test_a_second_map_depends_on_what_the_first_loaded(project, first_use):
    steps = {"name": "lazy", **first_use}, {"name": "lazy"}
    project.save("w.pt", 1)
    project.steps(*steps)
    assert project.run("lazy").is_hit
    project.save("w.pt", 2)
    assert project.run("lazy").is_recomputed


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("kept_by_library", writing("a.txt")),
        ("kept_by_library", writing("b.txt")),
        ("imported", editing),
    ],
)
def test_a_second_map_depends_on_what_no_fingerprint_shows(project, name, change):
    project.install(1, "1")
    change(project, 1)
    project.steps({"name": name, "rows": "train"}, {"name": name})
    assert project.run(name).is_hit
    change(project, 2)
    assert project.run(name).is_recomputed


def test_what_is_in_memory_is_not_taken_for_what_is_now_on_disk(project):
    project.save("w.pt", 1)
    step = {"name": "lazy_and_text"}
    edited = {**step, "write": {"a.txt": "2"}}
    outcomes = project.steps(step, edited, step, {**step, "write": {"a.txt": "1"}})
    assert [each.is_hit for each in outcomes] == [False, False, True, True]
    assert outcomes[1].is_recomputed

    project.install(1, "1")
    step = {"name": "kept_by_library"}
    _, with_old = project.steps(step, {**step, "rows": "test", "write": {"a.txt": "3"}})
    with_new = project.run(**step, rows="test")
    assert with_new.is_recomputed and with_new.values != with_old.values
