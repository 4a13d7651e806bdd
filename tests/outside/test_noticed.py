"""A changed input is computed again, and so is the step after it. Each run is a new process, and
its rows are compared with those of a direct call."""

import ast
import os
import shutil
import sqlite3
from contextlib import closing

import numpy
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


def scripting(project, value):
    project.write({"tool": f"#!/bin/sh\necho {value}"})
    (project.folder / "tool").chmod(0o755)


def beside_a_table(change):
    return lambda project, value: (project.save("t.csv", 0), change(project, value))


# The transform, what changes its input from 1 to 2, and the pattern that is offered to ignore
# that. There is none for what may be weights or code.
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
    ("weights", saving("w.pt"), None),
    ("safetensors", saving("w.safetensors"), None),
    ("mapped_tensor", saving("w.bin"), None),
    ("array", saving("w.npy", "w.bin"), None),
    ("array", saving("w.bin", "w.npy"), None),
    ("tokenizer", saving("tokenizer.json"), "file:tokenizer.json"),
    ("vocabulary", saving("vocab.json"), "file:vocab.json"),
    ("database", saving("t.db"), None),
    ("parquet", saving("t.parquet"), None),
    ("parquet_folder", saving("tables/t.parquet"), None),
    ("arrow", saving("t.arrow"), None),
    ("csv", saving("t.csv"), "file:t.csv"),
    ("sought_natively", creating("flag"), "file:flag"),
    ("listed_natively", creating("data/new.txt"), "file:data"),
    ("by_another_program", writing("a.txt"), "file:a.txt"),
    ("by_a_shell", writing("data/a.txt"), "file:data/a.txt"),
    ("by_a_script", scripting, None),
    ("in_forked_worker", beside_a_table(writing("a.txt")), "file:a.txt"),
    ("in_forked_worker", saving("t.csv"), "file:t.csv"),
    ("named_like_a_log", writing("server.log"), "file:server.log"),
    ("named_like_a_secret", writing("label.key"), "file:label.key"),
    ("variable", setting(None), "env:SCALE"),
    ("variable_is_set", setting(None), "env:SCALE"),
    ("variables_by_prefix", setting(None), "env:*"),
    ("compiled_variable", setting(None), "env:SCALE"),
]
if hasattr(torch.jit, "save"):  # the newest torch has no TorchScript files
    CASES.append(("scripted", saving("scripted.pt"), None))
# What a run imports stays in the process, so each of these has one of its own.
IMPORTING_CASES = [
    ("imported", editing, None),
    ("run_as_script", editing, None),
    ("package", upgrading, None),
    ("optional_package", installing, None),
    ("package_by_name", upgrading, None),
    ("package", lambda project, value: project.install(value), None),
    ("package", lambda project, value: project.install(value, "1", from_path=True), None),
]


# These libraries are first imported by the run.
NATIVE_CASES = [
    ("by_pydantic_settings", setting("1"), "env:SCALE"),
    ("by_opencv", saving("a.png"), None),
    ("by_h5py", saving("a.h5"), None),
    ("by_soundfile", saving("a.wav"), None),
    ("by_onnxruntime", saving("a.onnx"), None),
    ("by_polars", saving("t.parquet"), None),
    ("by_duckdb", saving("tables/t.parquet"), None),
    ("by_faiss", saving("a.index"), None),
    ("by_lmdb", saving("a.lmdb"), None),
    ("by_sentencepiece", saving("a.model"), None),
    ("by_omegaconf", setting(None), "env:SCALE"),
]
WORKER_CASES = [
    ("in_spawned_worker", saving("t.csv"), "file:t.csv"),
    ("in_spawned_worker", beside_a_table(writing("a.txt")), "file:a.txt"),
    ("in_worker_of_a_fork_server", beside_a_table(writing("a.txt")), "file:a.txt"),
]


def suggested(outcome):
    (line,) = [line for line in outcome.said if "misses the cache" in line][:1]
    return ast.literal_eval(line.partition("ignore=")[2].rstrip(")") or "[None]")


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
    assert second.fingerprint or 1 not in second.ran  # joblib has an entry for each row


@pytest.mark.parametrize("index", range(len(CASES)), ids=[case[0] for case in CASES])
def test_a_change_is_computed_again_and_changing_back_hits(outcomes, index):
    check(outcomes[len(CACHES) + index], CASES[index][2])


@pytest.mark.parametrize(("name", "change", "pattern"), IMPORTING_CASES)
def test_what_a_run_imports_counts(project, name, change, pattern):
    check(there_and_back(project, [{"name": name}], [change])[0], pattern)


@pytest.fixture(scope="module")
def native_outcomes(parent, tmp_path_factory):
    return there_and_back(
        Project(parent, tmp_path_factory.mktemp("native") / "project"),
        [{"name": name, "folder": name} for name, _, _ in NATIVE_CASES],
        [change for _, change, _ in NATIVE_CASES],
    )


@pytest.mark.parametrize("index", range(len(NATIVE_CASES)), ids=[case[0] for case in NATIVE_CASES])
def test_any_library_that_reads_a_file_or_a_variable_is_seen(native_outcomes, index):
    first, second, third = native_outcomes[index]
    assert second.is_recomputed and second.values != first.values
    assert third.is_hit and third.fingerprint == first.fingerprint, third.said


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "change", "pattern"), WORKER_CASES)
def test_a_worker_that_the_run_starts_is_observed(project, name, change, pattern):
    check(there_and_back(project, [{"name": name}], [change])[0], pattern)


def test_a_worker_that_an_earlier_run_started_is_observed(project):
    project.run("in_reused_workers", cache="by_joblib")
    project.write({"data/3.txt": 9})
    outcome = project.run("in_reused_workers", cache="by_joblib")
    assert outcome.is_recomputed and outcome.ran == [3], outcome.said


def test_a_variable_that_looks_like_a_secret_counts(project):
    project.write({"label.key": 1})
    for value, is_hit in (("a", False), ("a", True), ("b", False)):
        project.environment["MODEL_KEY"] = value
        outcome = project.run("named_like_a_secret")
        assert outcome.is_hit if is_hit else outcome.is_recomputed


def test_the_settings_of_the_libraries_that_it_uses_count(project):
    changes = [
        "import pandas; pandas.set_option('display.precision', 2)",
        "import sklearn; sklearn.set_config(assume_finite=True)",
        "import numpy; numpy.set_printoptions(precision=2)",
        "torch.set_printoptions(precision=2)",
        "torch.set_float32_matmul_precision('medium')",
        "import decimal; decimal.getcontext().prec = 3",
    ]
    steps = [
        {"name": name, "before": code}
        for code in ["", *changes]
        for name in ("with_settings", "text")
    ]
    outcomes = project.steps(*steps)
    assert all(each.is_recomputed for each in outcomes[::2])
    assert [each.is_hit for each in outcomes[3::2]] == ["torch" not in code for code in changes]
    assert all(each.is_hit for each in project.steps(*steps))


def test_a_run_that_edits_a_file_which_it_read_is_made_every_time(project):
    project.save("t.db", 1)
    assert all(project.run("edited_in_place").is_recomputed for _ in "ab")


def test_a_write_through_a_memory_map_is_noticed(project):
    project.save("w.bin", 0)
    for size in (1, 2**17):  # a small file is read again, and a large one's mappings are sought
        table = numpy.lib.format.open_memmap(project.folder / "w.npy", "w+", "f4", (size,))
        for table[0] in (1, 2):
            assert project.run("array").is_recomputed and project.run("array").is_hit
        del table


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
    assert project.steps(*steps)[1].is_hit
    project.save("w.pt", 2)
    assert project.steps(*steps)[1].is_recomputed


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


def test_a_second_map_depends_on_what_a_formatter_loaded(project):
    step = {"name": "lazy", "cache": "by_formatter"}
    project.save("w.pt", 1)
    project.steps({**step, "rows": "train"}, step)
    project.save("w.pt", 2)
    assert all(each.is_recomputed for each in project.steps({**step, "rows": "train"}, step))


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


HANDLES = {
    "a.h5": ("h5py.File('a.h5')['x']", "handle[()]"),
    "a.onnx": ("onnxruntime.InferenceSession('a.onnx')", "handle.run(None, {})[0]"),
    "a.wav": ("soundfile.SoundFile('a.wav')", "handle.seek(0) + handle.read(dtype='int16')[0]"),
    "a.lmdb": ("lmdb.open('a.lmdb', readonly=True)", "int(handle.begin().get(b'x'))"),
    "b.lmdb": ("lmdb.open('b.lmdb').begin()", "int(handle.get(b'x'))"),
}


@pytest.mark.parametrize("name", HANDLES)
def test_a_librarys_handle_counts_by_its_file(project, name):
    opening, reading = HANDLES[name]
    source = f"""import joblib, torch, {opening.partition(".")[0]}
handle = {opening}
@joblib.Memory("memory", verbose=0).cache
def read(x):
    print("ran")
    return int(x * torch.tensor({reading}))
print(read(torch.ones(())))"""
    project.write({"held.py": source})
    outputs = []
    for value in (1, None, 2):
        if value is not None:
            project.save(name, value)
        outputs.append(project.parent.run(project.folder / "held.py").stdout.split())
    assert outputs == [["ran", "1"], ["1"], ["ran", "2"]]


def test_a_package_is_one_wherever_it_was_installed(project):
    project.install(1, "1")
    (project.folder / "site-packages").rename(project.folder / "deps")
    step = {"name": "package", "before": "sys.path.append('deps')"}
    first = project.run(**step)
    project.write({"deps/acme/__init__.py": "def value(): return 2"})
    assert project.run(**step).values == first.values
    project.write({"deps/acme_models-1.dist-info/METADATA": "Name: acme-models\nVersion: 2\n"})
    assert project.run(**step).is_recomputed


def test_a_folder_that_is_named_like_one_of_the_hubs_counts(project):
    step = {"name": "text", "folder": "models--acme--scorer"}
    part = project.part(step["folder"])
    for value in (1, 2):
        part.write({"a.txt": value})
        assert project.run(**step).is_recomputed


def test_a_generators_result_is_stored_where_folders_cannot_be_renamed(project):
    refusing = """if True:
        import errno
        def refuse(source, target, rename=os.rename, error=OSError(errno.ENOTSUP, "no")):
            if os.path.isdir(source): raise error
            rename(source, target)
        os.rename = refuse"""
    step = {"name": "text", "cache": "by_generator", "before": refusing}
    assert project.run(**step).is_recomputed and project.run(**step).is_hit


def test_a_variable_counts_after_datasets_has_rebound_the_environment(project):
    first = "import builtins; builtins.first_environ = os.environ"
    steps = [{"name": "nothing", "num_proc": 2, "before": first}]
    steps += [{"name": "variable", "before": f"first_environ['SCALE'] = '{n}'"} for n in (1, 5)]
    assert [each.values[0] for each in project.steps(*steps)[1:]] == ["'1'", "'5'"]
