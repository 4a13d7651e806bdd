"""Seeded models, and the ways in which programs save them to a folder and load them again.

Each way is a function of (folder, model, random) that writes the files and returns a loader. A
loader takes a folder and a fresh model, looks everything up by that model's own names, as a
training script would, and returns the values that it found. It raises if a name is missing.
"""

import argparse
import contextlib
import io
import json
import pickle
import random as random_module
import re
import zipfile

import shapes
import torch
from safetensors.torch import load_file, load_model, save_file, save_model
from torch import nn

CHILD_NAMES = ["encoder", "0", "1", "q_proj", "my_orig_mod", "_orig_mod2", "é", "a-b", "two words"]


def model(seed, *, compiled, weights=0):
    """The seed decides the structure, and which parts are wrapped if `compiled` is true."""
    random = random_module.Random(seed)
    torch.manual_seed(weights)

    def part(depth, must_wrap):
        is_wrapped = random.random() < (0.5 if depth else 0.3)
        if depth == 3 or (depth and random.random() < 0.5):
            module = random.choice([nn.Linear, nn.Linear, nn.Embedding])(2, 2)
            is_wrapped |= must_wrap
        else:
            module = nn.Module()
            module.register_buffer("steps", torch.rand(1))
            for place, name in enumerate(random.sample(CHILD_NAMES, random.randint(1, 2))):
                module.add_module(name, part(depth + 1, must_wrap and not is_wrapped and not place))
        return torch.compile(module, backend="eager") if compiled and is_wrapped else module

    return part(0, must_wrap=True)


def save(value, path, random):
    """Save in one of torch's encodings."""
    options = {
        "_use_new_zipfile_serialization": random.random() < 0.7,
        "pickle_protocol": random.choice([2, 2, 4, 5]),
    }
    with contextlib.ExitStack() as stack:
        if random.random() < 0.3 and shapes.TORCH >= (2, 6):
            torch.serialization.set_crc32_options(False)
            stack.callback(torch.serialization.set_crc32_options, True)
        torch.save(value, path, **options)


def load(path):
    return torch.load(path, weights_only=False)


def _names(model):
    return [name for name, _ in model.named_parameters()]


def _weights(model, state):
    model.load_state_dict(state)
    return [tensor.tolist() for tensor in model.state_dict().values()]


def _named_optimizer(model):
    """As FSDP and torch.distributed.checkpoint give it."""
    names = _names(model)
    state = {name: {"step": 3, "exp_avg": p.detach() * 2} for name, p in model.named_parameters()}
    groups = [{"lr": 0.1, "params": names[::2]}, {"lr": 0.2, "params": names[1::2]}]
    return {"state": state, "param_groups": groups}


def _optimizer_values(model, saved):
    rates = {name: group["lr"] for group in saved["param_groups"] for name in group["params"]}
    return [(rates[name], saved["state"][name]["exp_avg"].tolist()) for name in _names(model)]


def _averages(model):
    return {name: parameter.detach() / 2 for name, parameter in model.named_parameters()}


def training_checkpoint(folder, model, random):
    names = _names(model)
    leaves = [name.rpartition(".")[0] for name in names]
    checkpoint = {
        "model": model.state_dict(),
        "optimizer": _named_optimizer(model),
        "ema": list(_averages(model).items()),
        "rates": {name: place / 10 for place, name in enumerate(names)},
        "scales": {(name, "scale"): place for place, name in enumerate(names)},
        "flat": {f"ema/{name}": value for name, value in _averages(model).items()},
        "frozen": set(names[::2]),
        "args": argparse.Namespace(watched=names[-1], layers=tuple(leaves)),
    }
    save(dict(random.sample(list(checkpoint.items()), len(checkpoint))), folder / "a.ckpt", random)

    def loader(folder, model):
        saved = load(folder / "a.ckpt")
        return [
            _weights(model, saved["model"]),
            _optimizer_values(model, saved["optimizer"]),
            model.get_parameter(saved["args"].watched).tolist(),
            [model.get_submodule(path).weight.tolist() for path in saved["args"].layers],
            [
                (dict(saved["ema"])[n].tolist(), saved["flat"][f"ema/{n}"].tolist())
                for n in _names(model)
            ],
            [
                (saved["rates"][n], saved["scales"][n, "scale"], n in saved["frozen"])
                for n in _names(model)
            ],
        ]

    return loader


def separate_files(folder, model, random):
    frozen = _names(model)[::2]
    save_file(model.state_dict(), folder / "model.safetensors")
    save(_named_optimizer(model), folder / "optimizer.pt", random)
    text = json.dumps({"frozen": frozen}, ensure_ascii=random.random() < 0.5)
    (folder / "config.json").write_text(text, "utf-8")
    (folder / "masks.pkl").write_bytes(pickle.dumps(dict.fromkeys(_names(model), 1)))

    def loader(folder, model):
        frozen = json.loads((folder / "config.json").read_bytes())["frozen"]
        masks = pickle.loads((folder / "masks.pkl").read_bytes())
        return [
            _weights(model, load_file(folder / "model.safetensors")),
            _optimizer_values(model, load(folder / "optimizer.pt")),
            [(name in frozen, masks[name]) for name in _names(model)],
        ]

    return loader


def shards(folder, model, random):
    suffix = random.choice(["safetensors", "bin"])
    state = model.state_dict()
    places = {key: f"model-{random.randint(1, 3)}.{suffix}" for key in state}
    for shard in sorted(set(places.values())):
        part = {key: state[key] for key in state if places[key] == shard}
        save(part, folder / shard, random) if suffix == "bin" else save_file(part, folder / shard)
    (folder / f"model.{suffix}.index.json").write_text(json.dumps({"weight_map": places}))

    def loader(folder, model):
        places = json.loads((folder / f"model.{suffix}.index.json").read_text())["weight_map"]
        read = load if suffix == "bin" else load_file
        parts = {shard: read(folder / shard) for shard in set(places.values())}
        return _weights(model, {key: parts[shard][key] for key, shard in places.items()})

    return loader


def tied_weights(folder, model, random):
    """safetensors notes the name that it left out in its metadata."""
    save_model(nn.Sequential(model, model), str(folder / "model.safetensors"))

    def loader(folder, model):
        load_model(nn.Sequential(model, model), folder / "model.safetensors")
        return [tensor.tolist() for tensor in model.state_dict().values()]

    return loader


def adapter(folder, model, random):
    """PEFT's layout: the settings choose the modules, by their paths or by one pattern."""
    targets = [name.removesuffix(".weight") for name in _names(model) if name.endswith("weight")]
    state = {f"base_model.model.{path}.lora_A.weight": torch.rand(2) for path in targets}
    save_file(state, folder / "adapter_model.safetensors")
    setting = random.choice([targets, "|".join(map(re.escape, targets))])
    (folder / "adapter_config.json").write_text(json.dumps({"target_modules": setting}))

    def loader(folder, model):
        setting = json.loads((folder / "adapter_config.json").read_text())["target_modules"]
        state = load_file(folder / "adapter_model.safetensors")
        found = [
            state.pop(f"base_model.model.{path}.lora_A.weight").tolist()
            for path, _ in model.named_modules()
            if (re.fullmatch(setting, path) if isinstance(setting, str) else path in setting)
        ]
        if state:
            raise KeyError(*state)
        return found

    return loader


def agent(folder, model, random):
    """stable-baselines3's layout."""
    compression = random.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    with zipfile.ZipFile(folder / "agent.zip", "w", compression) as archive:
        archive.writestr("data", json.dumps({"gamma": 0.99}))
        for name, value in ("policy", model.state_dict()), ("optimizer", _named_optimizer(model)):
            save(value, file := io.BytesIO(), random)
            archive.writestr(f"{name}.pth", file.getvalue())
        archive.writestr("_stable_baselines3_version", "2.0.0")

    def loader(folder, model):
        with zipfile.ZipFile(folder / "agent.zip") as archive:
            return [
                _weights(model, load(io.BytesIO(archive.read("policy.pth")))),
                _optimizer_values(model, load(io.BytesIO(archive.read("optimizer.pth")))),
                archive.read("data"),
            ]

    return loader


def whole_model(folder, model, random):
    """The names come from the model in the file, so nothing here may change."""
    is_one_file = random.random() < 0.5
    if is_one_file:
        save([model, _averages(model)], folder / "model.pt", random)
    else:
        save(model, folder / "model.pt", random)
        save(_averages(model), folder / "ema.pt", random)

    def loader(folder, _):
        saved = load(folder / "model.pt")
        model, averages = saved if is_one_file else (saved, load(folder / "ema.pt"))
        return [averages[name].tolist() for name in _names(model)]

    return loader


REPAIRABLE = [training_checkpoint, separate_files, shards, tied_weights, adapter, agent]
