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
    check(models[1], X)


def load_whole():
    check(load_kernels(Stack(), FOLDER / "whole"), X)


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
    """Each writer has another model's kernels as its own, so none needs to compile."""
    from compiled_pickle._kernels import host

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
    check(function := torch.compile(other), torch.ones(3, 4))
    save_kernels(function, FOLDER / "two shapes")


def load_two_shapes():
    def load(rows):
        check(load_kernels(other, FOLDER / "two shapes"), torch.ones(rows, 4))

    assert not any(in_children(load, [2, 3]))


def build_frozen():
    check(model := torch.compile(Block().eval(), **FROZEN), X)
    save_kernels(model, FOLDER / "frozen")
    torch.save(model.linear.weight, FOLDER / "frozen weight")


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
        torch.testing.assert_close(load_kernels(model, FOLDER / "bert" / way)(tokens)[0], expected[0])
        assert hits["fxgraph_cache_hit"] and not hits["fxgraph_cache_miss"]


if __name__ == "__main__":
    globals()[sys.argv[2]]()
