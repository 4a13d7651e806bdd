"""A string changes only if it names or matches something in the checkpoint."""

import json
import pickle
from pathlib import Path

import pytest
import safetensors
import torch
from checkpoint.test_command_line import load, snapshot
from checkpoint.test_state_dicts import compiled
from safetensors.torch import save_file
from torch import nn

ONE = torch.ones(1)
NAMES = [
    "@fc.weight",
    "@fc",
    "@fc.",
    "@relu",
    "module.@fc.bias",
    "ema/@fc.weight",
    "@fc.weight:exp_avg",
    "@fc.weight, @fc.bias",
    '{"frozen": ["@fc.bias"]}',
    r"@fc\..*",
    "@fc.*",
]
OTHERS = [
    "_orig_mod. was on every key",
    "_orig_mod.note",
    "_orig_mod.fc is frozen",
    "_orig_mod.fc.weight: diverged at step 3",
    "_orig_mod.fc.weight, twice",
    "_orig_mod.fc.weight.csv",
    "_orig_mod.decoder.weight",
    "runs/_orig_mod.v2",
    "_orig_mod.decoder.*",
    '["_orig_mod.note"]',
]


def prefixed(texts):
    return [text.replace("@", "_orig_mod.") for text in texts]


def state():
    model = nn.ModuleDict({"fc": nn.Linear(1, 1), "relu": nn.ReLU()})
    return torch.compile(model, backend="eager").state_dict()


def test_values_and_keys_in_a_checkpoint(run):
    others = {"notes": OTHERS, "counts": dict.fromkeys(OTHERS[:5], 1)}
    scales = {"_orig_mod.fc.weight.scale": 0.5}
    torch.save({"model": state(), "names": prefixed(NAMES), "scales": scales, **others}, "model.pt")
    assert "left, as naming nothing" in run("repair", "model.pt").out
    repaired = load("model.pt")
    assert repaired["names"] == [name.replace("@", "") for name in NAMES]
    assert repaired["scales"] == {"fc.weight.scale": 0.5}
    assert {key: repaired[key] for key in others} == others
    before = snapshot()
    assert "clean" in run("repair", "model.pt").out and snapshot() == before


def test_the_metadata_of_safetensors(run):
    notes = {str(place): text for place, text in enumerate(OTHERS)}
    save_file(state(), "model.st", notes | {"watched": "_orig_mod.fc.bias"})
    run("repair", "model.st")
    assert safetensors.safe_open("model.st", "pt").metadata() == notes | {"watched": "fc.bias"}


@pytest.mark.parametrize(
    ("name", "write", "read"),
    [
        ("a.json", lambda value, path: path.write_text(json.dumps(value)), json.loads),
        ("a.pkl", lambda value, path: path.write_bytes(pickle.dumps(value)), pickle.loads),
        ("a.pt", torch.save, lambda _: load("a.pt")),
    ],
)
def test_another_file_goes_by_the_names_of_the_weights_beside_it(run, name, write, read):
    torch.save(state(), "model.pt")
    write([*prefixed(NAMES), *OTHERS], Path(name))
    assert "holds the same names" in run("repair", "model.pt", status=1).err
    run("repair", ".")
    assert read(Path(name).read_bytes()) == [name.replace("@", "") for name in NAMES] + OTHERS


def test_a_copy_goes_by_the_weights_beside_the_original(run):
    torch.save(state(), "model.pt")
    torch.save({"frozen": ["_orig_mod.fc.bias"], "step": ONE}, "trainer.pt")
    run("repair", "trainer.pt", "--output", "copy.pt")
    assert load("copy.pt")["frozen"] == ["fc.bias"]


def test_settings_that_name_only_the_original_of_a_wrapper(run):
    torch.save(nn.ModuleDict({"head": compiled(nn.Linear(1, 1))}).state_dict(), "model.pt")
    Path("a.json").write_text('["head._orig_mod"]')
    run("repair", ".")
    assert Path("a.json").read_text() == '["head"]'


def test_notes_do_not_hold_back_the_weights_beside_them(run):
    torch.save(state(), "model.pt")
    Path("notes.json").write_text(json.dumps(OTHERS))
    run("repair", "model.pt")
    assert json.loads(Path("notes.json").read_text()) == OTHERS


@pytest.mark.exhaustive
def test_a_pattern_that_would_take_years_is_refused(run):
    torch.save({f"_orig_mod.{'a' * 60}": ONE, "pattern": r"_orig_mod\.(a+)+b$"}, "model.pt")
    assert "limit of 5 seconds" in run("repair", "model.pt", status=1).err
