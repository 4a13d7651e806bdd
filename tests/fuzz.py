"""Mutates what the package parses itself, under a cap on time and memory.

python tests/fuzz.py [ROUNDS [SEED]]

Each input must work, or be refused with the documented error. A finding is saved in the current
folder; add it to tests/test_fuzz.py.
"""

import contextlib
import copy
import faulthandler
import io
import json
import pickle
import random
import resource
import struct
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import torch
import xxhash
from compiled_pickle import (
    _core,
    configure,
    explain,
    fingerprint,
    load_kernels,
    load_state_dict,
    state_dict,
)
from compiled_pickle._checkpoint.files import formats, repair
from compiled_pickle._checkpoint.files.errors import FormatError
from compiled_pickle._cli import contents
from compiled_pickle._kernels import bundle
from safetensors.torch import save

sys.path.insert(0, str(Path(__file__).with_name("support")))
import kernel_models
import shapes

SECONDS_EACH, EXTRA_BYTES = 10, 1 << 30
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2**70,
    1.5,
    "",
    "\ud800",
    "a._orig_mod.b",
    [],
    {},
    [[]],
    {"": 0},
]


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, size = rng.randrange(len(data) + 1), rng.choice([1, 1, 4, 8, 40])
        other = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, size, size])] = rng.choice(
            [rng.randbytes(size), b"\xff" * size, bytes(size), b"", data[other : other + size]]
        )
    return bytes(data)


def mutate_tree(rng, value):
    if not (isinstance(value, list | dict) and value) or rng.random() < 0.1:
        return copy.deepcopy(rng.choice(ODD_VALUES))
    value = copy.copy(value)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del value[key]
    else:
        value[key] = mutate_tree(rng, value[key])
    return value


def mutate_json(rng, data):
    if rng.random() < 0.3:
        return mutate_bytes(rng, data)
    return json.dumps(mutate_tree(rng, json.loads(data))).encode()


def try_checkpoint(path):
    with contextlib.suppress(FormatError):
        json.dumps(contents.contents(path), allow_nan=False)
    before = path.read_bytes()
    try:
        plan = repair.plan(repair.Job(path, None, True))
        repair.carry_out([plan], lambda source, _: contextlib.nullcontext(source))
    except repair.FileError:
        assert path.read_bytes() == before
    else:
        with path.open("rb") as file:
            formats.read(path, file)


def try_manifest(path):
    with contextlib.suppress(ValueError):
        explain(path, {"a": [2]}), explain([], path)


def try_record(path):
    fields = json.loads(path.read_bytes())
    for load in (_core._record, _core._safe_record):
        with contextlib.suppress(pickle.UnpicklingError):
            pickle.dumps(load(*fields if isinstance(fields, list) else [fields]))


def try_metadata(path):
    model = torch.nn.Sequential(shapes.Net())
    state = model.state_dict()
    state._metadata["0"]["compiled_pickle"] = json.loads(path.read_bytes())
    with contextlib.suppress(pickle.UnpicklingError):
        load_state_dict(model, state, compile=True)


def try_kernels(path):
    json.dumps(bundle.describe(path.read_bytes()))
    with contextlib.suppress(bundle.UnusableError):
        bundle.unpack(path.read_bytes())


def try_kernel_file(path):
    with contextlib.suppress(FormatError):
        json.dumps(contents.contents(path))
    for is_trusted in (True, False):
        with configure(load_kernels=is_trusted), contextlib.suppress(ValueError):
            load_kernels(kernel_models.Stack(), path)


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", data)
    return file.getvalue()


def targets(folder):
    """By file name: a function that makes an input, and one that tries it."""
    model = torch.nn.Sequential(torch.compile(shapes.Net(), backend="eager", dynamic=True))
    value = {"old": model.state_dict(), "new": state_dict(model), "param_names": ["_orig_mod.a"]}
    torch.save([value, model], whole := io.BytesIO())
    torch.save(value, legacy := io.BytesIO(), _use_new_zipfile_serialization=False)
    inner = zipfile.ZipFile(whole).read("archive/data.pkl")
    tensors = save(model.state_dict(), {"note": "a"})
    header, tail = tensors[8 : -12 * 4], tensors[-12 * 4 :]
    index = json.dumps({"weight_map": {"_orig_mod.a": "shard"}, "metadata": {}}).encode()
    fingerprint({"a": [1, shapes.scale], "b": {1}}, manifest=folder / "seed.manifest")
    manifest = (folder / "seed.manifest").read_bytes()
    record = [1, "compile", {"backend": "eager", "dynamic": True, "options": {"freezing": True}}]
    noted = value["new"]._metadata["0"]["compiled_pickle"]
    graph = bundle.Stored("f", True, 1, None, (("inductor", "k", b"a" * 99),), (("k", b"b"),), b"")
    payload = bundle.pack([graph])
    (size,) = struct.unpack_from("<I", payload, 28)

    def kernels(rng):
        head, blobs = payload[32 : 32 + size], payload[32 + size :]
        head, blobs = rng.choice(
            [(mutate_json(rng, head), blobs), (head, mutate_bytes(rng, blobs))]
        )
        signed = payload[:12] + xxhash.xxh3_128_digest(head + blobs) + struct.pack("<I", len(head))
        return signed + head + blobs if rng.random() < 0.9 else mutate_bytes(rng, payload)

    stored = Path(__file__).with_name("kernels").joinpath("format-1.kernels").read_bytes()
    (listing,) = struct.unpack_from("<I", stored, 28)

    def kernel_file(rng):
        head = mutate_json(rng, stored[32 : 32 + listing])
        signed = stored[:12] + xxhash.xxh3_128_digest(head, seed=1) + struct.pack("<I", len(head))
        whole = signed + head + stored[32 + listing :]
        return whole if rng.random() < 0.8 else mutate_bytes(rng, stored)

    def safetensors(rng):
        head = mutate_json(rng, header)
        return struct.pack("<Q", len(head)) + head + tail

    return {
        "archive.pt": (lambda rng: mutate_bytes(rng, whole.getvalue()), try_checkpoint),
        "pickle.pt": (lambda rng: zipped(mutate_bytes(rng, inner)), try_checkpoint),
        "legacy.pt": (lambda rng: mutate_bytes(rng, legacy.getvalue()), try_checkpoint),
        "model.safetensors": (safetensors, try_checkpoint),
        "model.index.json": (lambda rng: mutate_json(rng, index), try_checkpoint),
        "run.manifest": (lambda rng: mutate_json(rng, manifest), try_manifest),
        "record.json": (lambda rng: json.dumps(mutate_tree(rng, record)).encode(), try_record),
        "metadata.json": (lambda rng: json.dumps(mutate_tree(rng, noted)).encode(), try_metadata),
        "kernels.bin": (kernels, try_kernels),
        "model.kernels": (kernel_file, try_kernel_file),
    }


def main(rounds=20_000, seed=0):
    warnings.simplefilter("ignore")
    findings = {}
    with tempfile.TemporaryDirectory() as folder:
        chosen = targets(Path(folder))
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + EXTRA_BYTES, resource.RLIM_INFINITY))
        for name, (make, attempt) in chosen.items():
            rng, path = random.Random(seed), Path(folder, name)
            for _ in range(rounds):
                path.write_bytes(data := make(rng))
                faulthandler.dump_traceback_later(SECONDS_EACH, exit=True)
                try:
                    attempt(path)
                except Exception as error:
                    kind = f"{name}: {type(error).__name__}: {str(error)[:40]}"
                    if findings.setdefault(kind, data) is data:
                        Path(f"finding-{len(findings)}-{name}").write_bytes(data)
                        print(len(findings), kind)
        faulthandler.cancel_dump_traceback_later()
    print(f"{rounds * len(chosen)} inputs, {len(findings)} findings")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
