import argparse
import json
import os
import pickle
import pty
import resource
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import safetensors
import shapes
import torch
from checkpoint.test_state_dicts import build, compiled, namesake
from compiled_pickle import state_dict
from safetensors.torch import load_file, save_file
from shapes import Stored

COMMAND = [sys.executable, "-m", "compiled_pickle"]


def load(path, **arguments):
    return torch.load(path, weights_only=False, **arguments)


def prefixed(**extra):
    return {"_orig_mod.a": torch.ones(2), **extra}


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_training_checkpoint_is_repaired_and_all_else_is_untouched(run, zipped, protocol):
    model = build("doubly")
    state, base = model.state_dict(), torch.arange(6, dtype=torch.bfloat16)
    name = next(iter(state))
    optimizer = {"param_groups": [{"params": [0], "param_names": [name]}]}
    untouched = {"plot": f"/plots/{name}.png", "note": f"see {name}, twice", "strip": "_orig_mod."}
    checkpoint = {
        "first": name,
        "args": argparse.Namespace(rates={name: 0.1}),
        "nested": [({"model": state},)],
        "views": {"module._orig_mod.a": base[:4], "my_orig_mod.w": base[2:]},
        "optimizer": optimizer,
        **untouched,
    }
    torch.save(
        checkpoint, "last.any", _use_new_zipfile_serialization=zipped, pickle_protocol=protocol
    )
    os.chmod("last.any", 0o640)

    assert f"renamed {len(state) + 1} keys" in run("repair", "last.any").out
    repaired = load("last.any")
    plain, state = build("plain"), repaired["nested"][0][0]["model"]
    plain.load_state_dict(state)
    assert torch.equal(plain(shapes.X), model(shapes.X))
    assert state._metadata == plain.state_dict()._metadata
    assert repaired["optimizer"]["param_groups"][0]["param_names"] == ["0.linear.weight"]
    assert {key: repaired[key] for key in untouched} == untouched
    assert [repaired["first"]] == list(repaired["args"].rates) == ["0.linear.weight"]
    repaired["views"]["module.a"][2] = -1
    assert repaired["views"]["my_orig_mod.w"].tolist() == [-1, 3, 4, 5]
    assert repaired["views"]["module.a"].dtype == torch.bfloat16
    assert os.stat("last.any").st_mode & 0o777 == 0o640

    before = os.stat("last.any")
    assert "clean" in run("repair", "last.any").out
    assert (before.st_ino, before.st_mtime_ns) == (
        os.stat("last.any").st_ino,
        os.stat("last.any").st_mtime_ns,
    )
    assert os.listdir() == ["last.any"]


@pytest.mark.since((2, 9))
def test_a_repaired_archive_can_be_mapped_and_loaded_with_weights_only(run):
    state = build("doubly").state_dict()
    torch.save(state, "model.pt")
    run("repair", "model.pt")
    assert zipfile.ZipFile("model.pt").testzip() is None
    assert b"_orig_mod" not in Path("model.pt").read_bytes()
    from torch.utils.serialization import config

    with config.patch({"load.calculate_storage_offsets": True}):
        repaired = torch.load("model.pt", mmap=True, weights_only=True)
    assert all(map(torch.equal, repaired.values(), state.values()))


def test_device_tags_are_kept(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        torch.save(prefixed(), "model.pt")
    run("repair", "model.pt")
    tags = []
    assert list(load("model.pt", map_location=lambda s, tag: tags.append(tag) or s)) == ["a"]
    assert tags == ["cuda:3"]


def test_no_code_from_a_file_runs(run):
    torch.save({"model": prefixed(), "trap": Stored(os.mkdir, "ran")}, "model.pt")
    run("inspect", "model.pt")
    assert "renamed 1 key" in run("repair", "model.pt").out
    assert not os.path.exists("ran")


def test_whole_models_and_real_namesakes_are_left_alone(run):
    torch.save([build("doubly"), state_dict(namesake(True, False))], "model.pt")
    assert "clean" in run("repair", "model.pt").out


def test_safetensors(run):
    notes = {"format": "pt", "_orig_mod.tied": "_orig_mod.a"}
    save_file(prefixed(**{"b._orig_mod.é": torch.arange(3)}), "model.st", notes)
    run("repair", "model.st")
    assert {k: v.tolist() for k, v in load_file("model.st").items()} == {
        "a": [1, 1],
        "b.é": [0, 1, 2],
    }
    assert safetensors.safe_open("model.st", "pt").metadata() == {"format": "pt", "tied": "a"}


def sharded(folder, second="_orig_mod.b"):
    folder.mkdir(parents=True)
    places = {"_orig_mod.a": "1.safetensors", second: "2.safetensors"}
    for key, shard in places.items():
        save_file({key: torch.ones(1)}, folder / shard)
    index = {"metadata": {"total_size": 8}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "config.json").write_text("{}")


def snapshot(folder="."):
    return {
        str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()
    }


@pytest.mark.parametrize(
    "named", ["runs", "runs/a/1.safetensors", "runs/a/model.safetensors.index.json"]
)
def test_shards_are_repaired_with_their_index(run, named):
    sharded(Path("runs/a"))
    run("repair", named)
    index = json.loads(Path("runs/a/model.safetensors.index.json").read_text())
    assert index == {
        "metadata": {"total_size": 8},
        "weight_map": {"a": "1.safetensors", "b": "2.safetensors"},
    }
    assert all(key in load_file(f"runs/a/{shard}") for key, shard in index["weight_map"].items())


@pytest.mark.parametrize("fault", ["collision", "missing", "truncated"])
def test_a_fault_in_one_shard_leaves_them_all(run, fault):
    sharded(Path("runs"), "a" if fault == "collision" else "_orig_mod.b")
    if fault == "missing":
        os.remove("runs/2.safetensors")
    elif fault == "truncated":
        os.truncate("runs/2.safetensors", os.path.getsize("runs/2.safetensors") - 1)
    before = snapshot()
    assert len(run("repair", "runs", status=1).err.splitlines()) == 1
    assert snapshot() == before


def test_output_and_dry_run_leave_the_originals(run):
    sharded(Path("runs/a"))
    torch.save(prefixed(), "runs/model.pt")
    torch.save({"a": torch.ones(1)}, "runs/clean.pt")
    before = snapshot("runs")
    assert "  _orig_mod.a -> a" in run("repair", "--dry-run", "runs", "-o", "none").out.splitlines()
    run("repair", "runs", "--output", "repaired")
    run("repair", "runs/model.pt", "--output", "one.pt")
    run("repair", "runs/model.pt", "runs/clean.pt", "--output", "two")
    assert snapshot("runs") == before and not os.path.exists("none")
    assert snapshot("repaired").keys() == before.keys()
    assert not any(b"_orig_mod" in data for data in snapshot("repaired").values())
    assert list(load("one.pt")) == list(load("two/model.pt")) == list(load("two/clean.pt")) == ["a"]
    assert "exists already" in run("repair", "runs/clean.pt", "-o", "one.pt", status=1).err


@pytest.mark.since((2, 5))
def test_a_distributed_checkpoint_is_reported_only_if_it_has_prefixed_keys(run):
    from torch.distributed import checkpoint

    checkpoint.save({"a": torch.ones(1)}, checkpoint_id="clean")
    checkpoint.save(prefixed(), checkpoint_id="prefixed")
    before = snapshot()
    (line,) = run("repair", ".", status=1).err.splitlines()
    assert "prefixed/.metadata: a torch.distributed.checkpoint folder" in line
    assert snapshot() == before


def test_a_link_stays_a_link(run):
    torch.save(prefixed(), "epoch.pt")
    os.symlink("epoch.pt", "latest.pt")
    run("repair", ".")
    assert os.path.islink("latest.pt") and list(load("epoch.pt")) == ["a"]


def truncated(save):
    def write(path):
        save(prefixed(), path)
        os.truncate(path, os.path.getsize(path) - 4)

    return write


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (truncated(torch.save), "truncated"),
        (
            truncated(lambda v, p: torch.save(v, p, _use_new_zipfile_serialization=False)),
            "truncated",
        ),
        (truncated(save_file), "truncated"),
        (lambda path: torch.save(prefixed(a=torch.ones(1)), path), "would both become 'a'"),
        (lambda path: save_file(prefixed(a=torch.ones(1)), path), "would both become 'a'"),
        (lambda path: Path(path).write_text("version 1\noid sha256"), "not a torch.save"),
        (lambda path: Path(path).write_text(""), "empty"),
        (lambda path: Path(path).write_bytes(pickle.dumps(prefixed())), "not a torch.save"),
        (
            lambda path: zipfile.ZipFile(path, "w").writestr("a", "b"),
            "not one that torch.save wrote",
        ),
        (lambda path: None, "No such file"),
    ],
)
def test_a_bad_file_is_left_intact_and_the_others_get_done(run, write, cause):
    write("bad\n.pt")
    before = snapshot()
    torch.save(prefixed(), "good.pt")
    (line,) = run("repair", "bad\n.pt", "good.pt", status=1).err.splitlines()
    assert line.startswith(r"compiled-pickle: bad\n.pt: ") and cause in line
    assert list(load("good.pt")) == ["a"]
    os.remove("good.pt")
    assert snapshot() == before


def test_a_full_disk(tmp_path):
    torch.save(prefixed(big=torch.ones(100_000)), tmp_path / "big.pt")
    torch.save(prefixed(), tmp_path / "small.pt")
    before = snapshot(tmp_path)
    done = subprocess.run(
        [*COMMAND, "repair", tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert done.stderr == f"compiled-pickle: {tmp_path / 'big.pt'}: File too large\n"
    assert snapshot(tmp_path).keys() == before.keys()
    assert snapshot(tmp_path)["big.pt"] == before["big.pt"]
    assert list(load(tmp_path / "small.pt")) == ["a"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_half_way(run, number):
    # A sparse file: long to copy, and free to make.
    header = json.dumps(
        {"_orig_mod.a": {"dtype": "U8", "shape": [2**33], "data_offsets": [0, 2**33]}}
    )
    start = len(header).to_bytes(8, "little") + header.encode()
    Path("model").write_bytes(start)
    os.truncate("model", len(start) + 2**33)
    before = os.stat("model")
    process = subprocess.Popen([*COMMAND, "repair", "model"], stderr=subprocess.PIPE)
    while process.poll() is None and not any(p.stat().st_size for p in Path().glob(".*.partial")):
        time.sleep(0.005)
    process.send_signal(number)
    said = process.communicate()[1]
    assert process.returncode != 0 and (number == signal.SIGKILL or b"model: interrupted" in said)
    assert (os.stat("model").st_ino, os.stat("model").st_mtime_ns) == (
        before.st_ino,
        before.st_mtime_ns,
    )
    assert number == signal.SIGKILL or os.listdir() == ["model"]
    for path in Path().iterdir():
        path.unlink()


def test_a_terminal_gets_a_progress_bar(tmp_path):
    import fcntl
    import struct
    import termios

    torch.save(prefixed(), tmp_path / "model.pt")
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    subprocess.run([*COMMAND, "repair", tmp_path], stderr=terminal, check=True)
    assert b"model.pt:   0%|" in os.read(screen, 4096)


def test_inspect(run):
    function = torch.compile(shapes.scale, backend=shapes.counting)
    value = {
        "model": build("doubly"),
        "state": state_dict(build("partly")),
        "old": compiled(shapes.Net()).state_dict(),
    }
    torch.save({**value, "f": function}, "model.pt")
    report = json.loads(run("inspect", "--json", "model.pt").out)
    partly = {"backend": "eager", "dynamic": True}
    assert [(e["path"], e["shape"], e["arguments"]) for e in report["compiled"]] == [
        ("model", "module", {"backend": "eager"}),
        ("model.0", "module", partly),
        ("state.0", "wrapper", partly),
        ("f", "function", {"backend": "<shapes.counting>"}),
    ]
    assert report["format_version"] == 1
    assert report["prefixed_keys"] == ["_orig_mod.linear.weight", "_orig_mod.linear.bias"]
    assert (
        "  model.0: module, compile(backend='eager', dynamic=True)"
        in run("inspect", "model.pt").out
    )

    Path("f.pkl").write_bytes(pickle.dumps(function, 5))
    assert "(top level): function" in run("inspect", "f.pkl").out
    assert "No such file" in run("inspect", "absent", status=1).err


def test_doctor():
    command = Path(sys.executable).with_name("compiled-pickle")
    done = subprocess.run([command, "doctor"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "ok     deepcopy" in done.stdout and f"torch {torch.__version__[:3]}" in done.stdout
