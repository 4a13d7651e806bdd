"""What `repair` does, and says, about links, neighbouring files and names that it cannot change."""

import json
import os
import pickle
import resource
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoint.test_command_line import load, prefixed, snapshot
from checkpoint.test_state_dicts import build
from safetensors.torch import save_file

NAME = "_orig_mod.encoder.weight"
ONE = torch.ones(1)


def save(value, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save(value, path)


@pytest.mark.since((2, 6))
def test_a_file_without_crcs_is_sound_and_a_wrong_crc_is_not(run):
    torch.serialization.set_crc32_options(False)
    try:
        save(prefixed(), "model.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    run("inspect", "model.pt")
    run("repair", "model.pt")
    assert load("model.pt")["a"].tolist() == [1, 1]

    save(prefixed(), "damaged.pt")
    Path("damaged.pt").write_bytes(Path("damaged.pt").read_bytes().replace(b"mod.a", b"mod.b"))
    assert "damaged" in run("repair", "damaged.pt", status=1).err


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (lambda: [build("doubly"), {NAME: ONE}], "a whole compiled model"),
        (lambda: {NAME: ONE, "ema._orig_modencoderweight": ONE}, "a spelling"),
        (lambda: {NAME: ONE, "names": np.array([NAME])}, "bytes or an array"),
        (lambda: {NAME: ONE, "inner": pickle.dumps([NAME])}, "bytes or an array"),
        (lambda: {NAME: ONE, "frozen": "_orig_mod.*weight"}, "a glob or a regular expression"),
        (lambda: {NAME: ONE, (NAME, 0): 1, ("encoder.weight", 0): 2}, "would both become"),
    ],
)
def test_names_that_cannot_all_change_all_stay(run, value, cause):
    save(value(), "model.pt")
    before = snapshot()
    assert cause in run("repair", "model.pt", status=1).err
    assert snapshot() == before


@pytest.mark.since((2, 5))
def test_names_stay_beside_a_model_that_torch_alone_pickled(run, fork_program):
    fork_program("store_with_stock.py")
    model = pickle.loads(Path("stored").read_bytes())
    save(dict(model.named_parameters()), "ema.pt")
    before = snapshot()
    assert "the whole compiled model in stored" in run("repair", ".", status=1).err
    assert snapshot() == before
    run("repair", "ema.pt")


@pytest.mark.parametrize(
    ("pattern", "repaired"),
    [
        (r"^_orig_mod\.layers\.\d+\.(q|v)$", r"^layers\.\d+\.(q|v)$"),
        (r".*\._orig_mod\._orig_mod\..*", r".*\..*"),
        (r"a\._orig_mod\._orig_mod|b", r"a|b"),
        ("*._orig_mod.encoder.*", "*.encoder.*"),
        (r"^_orig_mod\.", r"^_orig_mod\."),
        (r"^(_orig_mod\.)?layers\..*", r"^(_orig_mod\.)?layers\..*"),
        (r"my_orig_mod\.a", r"my_orig_mod\.a"),
        (r"_orig_mod\.layers\.\d+\.k", r"_orig_mod\.layers\.\d+\.k"),
        ("_orig_mod.decoder.*", "_orig_mod.decoder.*"),
        (r"_orig_mod\.layers\.(", r"_orig_mod\.layers\.("),
    ],
)
def test_patterns(run, pattern, repaired):
    names = ["_orig_mod.layers.0.q", "a._orig_mod._orig_mod.encoder.weight"]
    save({"model": dict.fromkeys(names, ONE), "pattern": pattern}, "model.pt")
    run("repair", "model.pt")
    assert load("model.pt")["pattern"] == repaired


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '\ufeff{\r\n\t"frozen": ["@encoder.weight"], "strip": "_orig_mod."\r\n}'),
        ("a.yaml", "# _orig_mod.x\nfrozen:\n- @encoder.weight  # why\nrates: {@encoder.bias: 1}\n"),
        ("a.yml", "# old line ends\rfrozen:\r- @encoder.weight\rrate: 1\r"),
        ("a.toml", "frozen = ['@encoder.weight', \"@encoder.bias\"]\n"),
        ("a.txt", "@encoder.weight\r\nmissing key _orig_mod.x\r\n"),
    ],
)
@pytest.mark.parametrize("weights", ["model.pt", "checkpoints/1/model.pt"])
def test_settings_change_with_the_weights_and_keep_their_layout(run, weights, name, text):
    Path(name).write_bytes(text.replace("@", "_orig_mod.").encode())
    before = snapshot()
    assert "passed over" in run("repair", ".").out and snapshot() == before
    save({NAME: ONE, "_orig_mod.encoder.bias": ONE}, weights)
    run("repair", ".")
    assert Path(name).read_bytes() == text.replace("@", "").encode()


def test_a_fault_in_the_weights_leaves_the_files_that_name_them(run):
    save({NAME: ONE, "encoder.weight": ONE}, "model_1.pt")
    save({NAME: ONE}, "model_2.pt")
    for epoch in (1, 2):
        save({"state": {NAME: {"exp_avg": ONE}}}, f"optimizer_{epoch}.pt")
    (line,) = run("repair", ".", status=1).err.splitlines()
    assert line.endswith("stay: model_1.pt, optimizer_1.pt)")
    assert list(load("optimizer_1.pt")["state"]) == [NAME]
    assert list(load("optimizer_2.pt")["state"]) == list(load("model_2.pt")) == ["encoder.weight"]


@pytest.mark.since((2, 5))
def test_the_files_beside_a_distributed_checkpoint_stay_with_it(run):
    from torch.distributed import checkpoint

    checkpoint.save({"model": {NAME: ONE}}, checkpoint_id="step")
    save({NAME: ONE}, "step/ema.pt")
    before = snapshot()
    assert "cannot be repaired" in run("repair", ".", status=1).err
    assert snapshot() == before


@pytest.mark.parametrize(
    "store", ["../elsewhere/a.pt", ".cache/a.pt", ".git/annex/a.pt", f"objects/{'0' * 64}"]
)
def test_nothing_is_written_through_a_link_into_a_store(run, store):
    os.mkdir("project")
    save(prefixed(), Path("project", store))
    os.symlink(store, "project/model.pt")
    before = snapshot()
    assert "--output" in run("repair", "project/model.pt", status=1).err
    assert snapshot() == before
    run("repair", "project/model.pt", "--output", "model.pt")
    assert list(load("model.pt")) == ["a"] and not os.path.islink("model.pt")


def test_a_linked_folder_is_copied_and_is_changed_only_if_it_is_named(run):
    save(prefixed(), "scratch/a.pt")
    os.mkdir("project")
    for link, folder in [("checkpoints", "../scratch"), ("latest", "checkpoints"), ("up", "..")]:
        os.symlink(folder, f"project/{link}")
    assert "project/up: not followed" in run("repair", "project", "-o", "copy").out
    assert os.readlink("copy/latest") == "checkpoints" and list(load("copy/latest/a.pt")) == ["a"]
    assert "project/checkpoints/a.pt: a link leads to" in run("repair", "project", status=1).err
    assert list(load("scratch/a.pt")) == ["_orig_mod.a"]
    run("repair", "project", "scratch")
    assert list(load("scratch/a.pt")) == ["a"]


def test_a_folder_with_no_checkpoint_says_what_it_passed_over(run):
    assert run("repair", ".").out == "no checkpoints found\n"
    Path("model.pkl").write_bytes(pickle.dumps(prefixed()))
    Path("empty.log").touch()
    np.savez("weights.npz", a=np.ones(1))
    assert run("repair", ".").out.splitlines() == [
        "no checkpoints found",
        "  passed over empty.log: it is empty",
        "  passed over model.pkl: it is not a torch.save or safetensors file",
        "  passed over weights.npz: it is a zip archive, but not one that torch.save wrote",
    ]


def test_a_damaged_agent_is_reported(run):
    save(prefixed(), "policy.pth")
    with zipfile.ZipFile("agent.zip", "w") as archive:
        archive.writestr("policy.pth", Path("policy.pth").read_bytes()[:-4])
        archive.writestr("_stable_baselines3_version", "2.0.0")
    os.remove("policy.pth")
    assert "agent.zip: policy.pth: the zip archive is truncated" in run("repair", ".", status=1).err


def test_the_newest_checkpoint_stays_the_newest(run):
    save(prefixed(), "old.pt")
    os.utime("old.pt", (1000, 1000))
    run("repair", "old.pt")
    assert os.path.getmtime("old.pt") == 1000


def test_more_shards_than_a_process_may_open(run):
    limits, count = resource.getrlimit(resource.RLIMIT_NOFILE), 40
    places = {f"_orig_mod.{number}": f"{number}.safetensors" for number in range(count)}
    for key, shard in places.items():
        save_file({key: ONE}, shard)
    Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 20, limits[1]))
    try:
        assert run("repair", ".").out.count("renamed") == count + 1
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
