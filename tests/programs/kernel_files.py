"""One step of tests/kernels/test_files.py. The arguments are a folder and a function here."""

import multiprocessing
import os
import pickle
import shutil
import signal
import sys
from pathlib import Path

import compiled_pickle
import torch
from compiled_pickle import compile_args, load_kernels, save_kernels
from compiled_pickle._kernels import archive, bundle, host
from kernel_models import WAYS, Block, Stack, check, compiled_stack, other

torch.set_num_threads(2)
torch.set_grad_enabled(False)
X = torch.ones(2, 4)
FOLDER = Path(sys.argv[1])
FROZEN = {"options": {"freezing": True}}


def in_children(function, values):
    """Each starts without the graphs and kernels of the others. Returns their exit codes."""
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=function, args=[value]) for value in values]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children]


def build():
    for way in WAYS:
        check(model := compiled_stack(way, fullgraph=True), X)
        save_kernels(model, FOLDER / way)
        assert b"CPKERNEL" not in pickle.dumps(model)
    check(function := torch.compile(other), X)
    save_kernels(function, FOLDER / "function")


def load_every_way():
    def load(way):
        plain = Stack()
        plain.load_state_dict(Stack().state_dict())
        check(model := load_kernels(plain, FOLDER / way), X)
        assert compile_args(model) == {"fullgraph": True}
        assert list(model.state_dict()) == list(compiled_stack(way).state_dict())
        torch.compiler.reset()
        model = compiled_stack(way, fullgraph=True)
        assert load_kernels(model, FOLDER / way) is model
        check(model, X)

    assert not any(in_children(load, WAYS))
    check(load_kernels(other, FOLDER / "function"), X)


def load_across_ways():
    def load(ways):
        check(load_kernels(compiled_stack(ways[1], fullgraph=True), FOLDER / ways[0]), X)

    pairs = [("whole", "in place"), ("in place", "whole"), ("blocks", "blocks in place")]
    assert not any(in_children(load, pairs))


def load_lightly():
    models = [load_kernels(Stack(), FOLDER / way) for way in WAYS]
    assert not {"torch._dynamo", "torch._inductor"} & sys.modules.keys()
    assert not list(Path(os.environ["TMPDIR"]).iterdir())
    assert all(b"CPKERNEL" in pickle.dumps(model) for model in models)


def load_and_ask_for_amx():
    requests, request = [], torch.cpu._init_amx
    torch.cpu._init_amx = lambda: requests.append(None) or request()
    load_whole()
    assert requests


def load_whole():
    check(load_kernels(Stack(), FOLDER / "whole"), X)


def load_on_gpu_host():
    """Torch's keys hold the GPU's name even if the graph does not use it."""
    from torch._inductor.codecache import CacheBase

    found = CacheBase.get_system() | {"device": {"name": "A100"}, "hash": "another"}
    CacheBase.get_system = staticmethod(lambda: found)
    load_whole()
    assert not torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_miss"]


def load_without_trust():
    compiled_pickle.configure(load_kernels=False)
    load_whole()


def pickle_what_was_loaded():
    data = pickle.dumps(load_kernels(Stack(), FOLDER / "blocks"))
    assert data.count(b"CPKERNEL") == 1
    (FOLDER / "pickled").write_bytes(data)


def run_pickled():
    check(pickle.loads((FOLDER / "pickled").read_bytes()), X)


def save_at_once():
    """Each writer passes for another kind of host."""
    models = [load_kernels(Stack(), FOLDER / "whole") for _ in range(6)]
    gate, opener = os.pipe()
    os.write(opener, bytes(len(models)))

    def save(index):
        elsewhere = host.this_host() | {"python": f"another {index}"}
        host.this_host = lambda: elsewhere
        if index == 0:  # dies with the lock held and the file half written
            os.fsync = lambda fd: (os.ftruncate(fd, 100), os.kill(os.getpid(), signal.SIGKILL))
        os.read(gate, 1)
        save_kernels(models[index], FOLDER / "shared")

    shutil.copy(FOLDER / "whole", FOLDER / "shared")
    assert in_children(save, range(len(models))) == [-signal.SIGKILL, 0, 0, 0, 0, 0]
    check(load_kernels(Stack(), FOLDER / "shared"), X)


def save_another_shape():
    """This process knows nothing of the shape that the file has."""
    shutil.copy(FOLDER / "function", FOLDER / "two shapes")
    check(function := torch.compile(other), torch.ones(4, 2))
    save_kernels(function, FOLDER / "two shapes")


def load_two_shapes():
    def load(shape):
        check(load_kernels(other, FOLDER / "two shapes"), torch.ones(shape))

    assert not any(in_children(load, [(2, 4), (4, 2)]))


def build_frozen():
    block = Block().eval()
    weight = block.linear.weight.numpy(force=True).tobytes()
    check(model := torch.compile(block, **FROZEN), X)
    save_kernels(model, FOLDER / "frozen")
    with (FOLDER / "frozen").open("rb") as file:
        (graph,) = bundle.unpack(*archive.read(file)[0].parts[0].payloads)
    assert not any(weight in stored[-1] for stored in (*graph.artifacts, *graph.libraries))


def load_frozen():
    check(load_kernels(Block().eval(), FOLDER / "frozen"), X)


def build_pretrained():
    import transformers

    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=2, **sizes)
    transformers.BertModel(config).save_pretrained(FOLDER / "bert")
    for way in ("whole", "blocks"):
        model = transformers.BertModel(config).eval()
        for layer in model.encoder.layer if way == "blocks" else [model]:
            layer.compile()
        model(torch.ones(2, 8, dtype=torch.long))
        save_kernels(model, FOLDER / "bert" / way)


def load_pretrained():
    import transformers

    tokens = torch.randint(50, (2, 8))
    for way in ("whole", "blocks"):
        model = transformers.AutoModel.from_pretrained(FOLDER / "bert")
        expected, hits = model(tokens), torch._dynamo.utils.counters["inductor"]
        hits.clear()
        torch.testing.assert_close(
            load_kernels(model, FOLDER / "bert" / way)(tokens)[0], expected[0]
        )
        assert hits["fxgraph_cache_hit"] and not hits["fxgraph_cache_miss"]


if __name__ == "__main__":
    globals()[sys.argv[2]]()
