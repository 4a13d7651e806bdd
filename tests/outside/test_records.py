"""Records are private, and survive damage, interruptions and other jobs."""

import contextlib
import json
import os
import pickle
import shutil
import struct
import subprocess

import compiled_pickle
import pytest
import torch
from compiled_pickle import _outside
from compiled_pickle._caches import records
from compiled_pickle._inputs import limits
from compiled_pickle._inputs.digests import digest
from hypothesis import given, strategies

pytestmark = [pytest.mark.datasets, pytest.mark.ecosystem]


def test_a_record_gives_no_secret_away(project):
    def run(credential, secret="first-secret", model="small"):
        dotenv = f"MODEL={model}\nHF_TOKEN={credential}"
        project.write({".netrc": credential, "token": secret, ".env": dotenv})
        project.environment = dict.fromkeys(["HF_TOKEN", "OPENAI_API_KEY"], credential)
        project.environment |= {
            "DB_PASSWORD": secret,
            "PAD_TOKEN": "<pad>",
            "HOME": str(project.folder),
        }
        return project.run("credentials")

    run("first-credential")
    assert run("second-credential").is_hit
    record = b"".join(path.read_bytes() for path in project.records())
    texts = [b"HF_TOKEN", b"OPENAI", b".netrc", b"secret", b"credential", b"small", b"<pad>"]
    quick = [digest(start + b"first-secret") for start in (b"", b"=")]
    assert not [
        each for each in texts + quick if each in record.replace(bytes(project.folder), b"")
    ]
    assert run("second-credential", model="large").is_recomputed
    assert run("second-credential", secret="second-secret").is_recomputed


def test_a_damaged_or_missing_record_means_a_recompute(project):
    project.run("text")
    (path,) = project.records()
    whole = path.read_bytes()
    newer = whole[:8] + b"\3" + whole[9:-16]
    for damaged in (b"", whole[:-1], whole[:40] + b"?" + whole[41:], newer + digest(newer)):
        path.write_bytes(damaged)
        outcome = project.run("text")
        assert outcome.is_recomputed and "cannot be read" in outcome.said[0]
    assert project.run("text").is_hit
    path.unlink()
    assert project.run("text").is_recomputed


@given(strategies.data())
def test_any_bytes_are_read_as_a_record_or_refused(data):
    inputs = b"\6\0\0\0Fa.txt" + bytes(48)
    pieces = records.Record("key", {"a": "b"}, {"working": "/"}, inputs).encode()
    body = bytearray().join(pieces[:-1])
    start = data.draw(strategies.integers(0, len(body)))
    body[start : start + data.draw(strategies.integers(0, 8))] = data.draw(
        strategies.binary(max_size=8)
    )
    with contextlib.suppress(ValueError):
        record = records.Record.decode(bytes(body) + digest(body))
        assert records.Record.decode(b"".join(record.encode())) == record


PATHS = strategies.sampled_from([b"a", b"b", b"c/d"])


@given(
    calls=strategies.lists(strategies.lists(PATHS, unique=True).map(tuple)).map(tuple),
    files=strategies.sets(PATHS),
    probed=strategies.sets(PATHS),
)
def test_each_call_refers_to_the_inputs_of_its_paths(calls, files, probed):
    keys = [b"F" + path for path in files] + [b"P" + path for path in probed]
    inputs = {key: key.ljust(48) for key in keys}
    counts, references, packed = _outside.pack_calls(
        calls, inputs, {path: (b"P" + path,) for path in probed}
    )
    items = list(_outside.unpack(packed).items())
    assert _outside.pack(dict(items)) == packed
    found = (items[number] for (number,) in struct.iter_unpack("<I", references))
    for paths, (count,) in zip(calls, struct.iter_unpack("<I", counts), strict=True):
        expected = {key: value for key, value in inputs.items() if key[1:] in paths}
        assert dict(next(found) for _ in range(count)) == expected
    assert next(found, None) is None


@pytest.mark.parametrize(
    "arguments",
    [(([b"a"],), {}, {}), ((("a",),), {}, {}), (((b"a",),), {}, {b"a": [b"Pa"]})],
)
def test_calls_of_another_shape_are_refused(arguments):
    with pytest.raises(TypeError):
        _outside.pack_calls(*arguments)


def test_results_are_right_where_records_cannot_be_written(project):
    project.run("nothing")
    shutil.rmtree(project.folder / "rows/compiled_pickle")
    project.write({"rows/compiled_pickle": "a file, in place of the folder"})
    for value in (1, 2):
        project.write({"a.txt": value})
        outcome = project.run("text")
        assert outcome.is_recomputed and "cannot be written" in outcome.said[-1]


@contextlib.contextmanager
def read_only(folder):
    """Permissions do not bind root."""
    lock, unlock = (["chattr", "-R", f"{sign}i"] for sign in "+-")
    if os.geteuid() != 0:
        lock, unlock = (["chmod", "-R", f"u{sign}w"] for sign in "-+")
    subprocess.run([*lock, folder], check=True)
    try:
        yield
    finally:
        subprocess.run([*unlock, folder], check=True)


def test_a_read_only_cache_hits_and_still_notices(project):
    project.run("text")
    os.utime(project.folder / "a.txt", (1, 1))
    with read_only(project.folder / "rows"):
        assert project.run("text").is_hit
        project.write({"a.txt": 2})
        assert project.run("text").is_recomputed


@pytest.mark.parametrize(
    ("how", "value", "rows"), [("kill", 1, [2, 3]), ("raise", 2, [0, 1, 2, 3])]
)
def test_an_interrupted_map_keeps_the_shards_that_still_hold(project, how, value, rows):
    step = {"name": "fails_at_last_row", "num_proc": 2}
    project.write({"fail.lock": how})
    assert project.parent.run(project.folder / "job.py", json.dumps([step]), check=False).returncode
    project.write({"fail.lock": None, "a.txt": value})
    resumed = project.run(**step)
    assert resumed.is_recomputed and resumed.ran == rows
    assert project.run(**step).is_hit
    assert not list(project.folder.rglob("*.shard"))
    project.write({"a.txt": 3})
    assert project.run(**step).is_recomputed


def test_two_jobs_on_one_cache_keep_their_results_apart(project):
    project.run("nothing")
    project.parent.run(
        project.folder / "two_jobs.py", json.dumps([{"name": "waits_for_other_job"}])
    )
    for scale in "12":
        project.environment["SCALE"] = scale
        assert project.run("waits_for_other_job").is_hit


def test_limits_are_reported(tmp_path, monkeypatch, capsys):
    import joblib

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "MAX_PATHS", 10)
    monkeypatch.setattr(limits, "MAX_FILE_SIZE", 2**19)
    monkeypatch.setattr(records, "MAX_RECORDS", 2)

    @joblib.Memory("memory", verbose=0).cache
    def total(names):
        return torch.tensor([len((tmp_path / name).read_bytes()) for name in names]).sum().item()

    names = [f"{index}.txt" for index in range(20)]
    for name in names:
        (tmp_path / name).write_text("x")
    assert total(names) == 20 and not total.check_call_in_cache(names)
    assert "more than the 10 paths" in capsys.readouterr().err
    with compiled_pickle.configure(ignore=["file:1*"]):
        assert total(names[1:]) == 19 and total.check_call_in_cache(names[1:])
    for size in (1, 2, 2**20):
        (tmp_path / "0.txt").write_bytes(bytes(size))
        assert total(names[:1]) == size
    said = capsys.readouterr().err
    assert "more than 2 states" in said and "size and modification time" in said


def test_nothing_is_added_until_a_run_is_observed(project):
    said = project.parent.run(project.folder / "unobserved.py").stdout
    assert said.splitlines() == ["0 False False", "1 True True"]


def test_hooked_functions_behave_as_before(tmp_path):
    import datasets

    def stat_of(path):
        return torch, os.stat(path), os.environ["PATH"]

    before = compiled_pickle.fingerprint(stat_of)
    datasets.Dataset.from_dict({"n": [0]}).map(lambda row: {"y": torch.ones(1)})
    assert compiled_pickle.fingerprint(stat_of) == before
    assert os.stat in os.supports_dir_fd and os.stat.__name__ == "stat"
    assert pickle.loads(pickle.dumps(os.stat))(path=tmp_path) == os.stat(tmp_path)
    with pytest.raises(TypeError, match="path should be"):
        os.stat(None)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [({"files": 3}, TypeError), ({"env": [None]}, TypeError), ({"packages": ""}, ValueError)],
)
def test_depends_on_refuses_what_names_nothing(arguments, error):
    with pytest.raises(error, match=f"depends_on.{next(iter(arguments))}="):
        compiled_pickle.depends_on(**arguments)


def test_depends_on_is_heeded_without_pytorch(tmp_path):
    import joblib

    path = tmp_path / "a.txt"
    with pytest.raises(TypeError, match="decorate a function that calls it"):
        compiled_pickle.depends_on(files=path)(len)

    @joblib.Memory(tmp_path / "memory", verbose=0).cache
    @compiled_pickle.depends_on(files=path)
    def read():
        return subprocess.check_output(["cat", path], text=True)

    for text in "12":
        path.write_text(text)
        assert read() == text and read.check_call_in_cache()
