"""Prints the fingerprint of each object, having checked that using it changes nothing."""

import json
import os
import sys

import accelerate
import compiled_pickle
import datasets
import joblib
import skorch
import torch
import torch._dynamo
import transformers
from sentence_transformers import SentenceTransformer
from torch import nn
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.distributed.init_process_group(
    "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
)
X = torch.ones(4, 2)


def llama():
    sizes = {"vocab_size": 20, "hidden_size": 8, "intermediate_size": 8}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)
    model = transformers.LlamaForCausalLM(config).eval()
    compiling = transformers.CompileConfig(backend="eager", mode=None)
    compiling._compile_all_devices = True
    model.generation_config.compile_config = compiling
    model.generation_config.cache_implementation = "static"
    return model


def generate(model):
    model.generate(torch.tensor([[1, 2]]), max_new_tokens=3, do_sample=False, pad_token_id=0)


def save(model):
    model.save_pretrained(f"saved {os.getpid()}")


def fitted():
    layers = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2))
    return skorch.NeuralNetRegressor(layers, max_epochs=2, train_split=None, verbose=0).fit(X, X)


def mark(tensor):
    torch._dynamo.mark_dynamic(tensor, 0, min=2, max=9)
    torch._dynamo.maybe_mark_dynamic(tensor, 1)
    torch._dynamo.mark_static_address(tensor)


def trained_once(model):
    model(X).sum().backward()
    model(X)


MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CASES = {
    "DDP": (lambda: nn.parallel.DistributedDataParallel(nn.Linear(2, 2)), trained_once),
    "mixed precision": (
        lambda: accelerate.Accelerator(mixed_precision="bf16", cpu=True).prepare(nn.Linear(2, 2)),
        trained_once,
    ),
    "CPU offload": (lambda: accelerate.cpu_offload(nn.Linear(2, 2), "cpu"), lambda m: m(X)),
    "SentenceTransformer": (lambda: SentenceTransformer(MINILM), lambda m: m.encode(["a", "b c"])),
    "generate": (llama, generate),
    "save a new model": (
        lambda: transformers.GPT2LMHeadModel(
            transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2)
        ),
        save,
    ),
    "save a loaded model": (lambda: transformers.AutoModel.from_pretrained(MINILM).half(), save),
    "marked tensor": (X.clone, mark),
    "DTensor": (
        lambda: distribute_tensor(X, init_device_mesh("cpu", (1,)), [Shard(0)]),
        lambda t: t + t,
    ),
    "IterableDataset": (
        lambda: (
            datasets.Dataset.from_dict({"n": [1, 2]}).to_iterable_dataset().map(dict).shuffle(0)
        ),
        list,
    ),
    "skorch": (fitted, lambda net: net.predict(X)),
}

found = {}
for name, (build, use) in CASES.items():
    torch.manual_seed(0)
    value = build()
    found[name] = compiled_pickle.fingerprint(value, manifest="fresh.manifest")
    if name == "skorch":
        found["skorch in joblib"] = joblib.hash(value)
    if sys.argv[1] == "use":
        use(value)
        assert not (lines := compiled_pickle.explain("fresh.manifest", value)), (name, lines[:9])
print(json.dumps(found))
