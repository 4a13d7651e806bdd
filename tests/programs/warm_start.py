"""One step of tests/kernels/test_warm_start.py. The arguments are a folder and a function here."""

import contextlib
import importlib
import os
import pickle
import signal
import sys
from pathlib import Path

if "IMPORT_FIRST" in os.environ:
    importlib.import_module(os.environ["IMPORT_FIRST"])

import compiled_pickle
import torch
from kernel_models import Branching, check, check_on_ones, conditional, other

torch.set_num_threads(2)
X = torch.ones(2, 4)
FOLDER = Path(sys.argv[1])


def load(name):
    return pickle.loads((FOLDER / name).read_bytes())


def save(value, name):
    (FOLDER / name).write_bytes(pickle.dumps(value))


def build():
    import cloudpickle
    import dill
    from kernel_decorated import Decorated, total

    early = compiled_pickle.keep_kernels(torch.compile(other))
    check(early, X)
    model = torch.compile(Branching())
    before = compiled_pickle.fingerprint(model)
    check(model, X, backward=True)
    check(model, -X, backward=True)
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert compiled_pickle.keep_kernels(model) is model
    assert compiled_pickle.fingerprint(model) == before
    save(model, "model")
    torch.save(model, FOLDER / "model.pt")
    save([library.dumps(early) for library in (pickle, dill, cloudpickle)], "others")
    save(early, "other")

    # This one compiles nothing itself: it runs the first one's graphs.
    second = torch.compile(Branching())
    check(second, X)
    save(compiled_pickle.keep_kernels(second), "second")
    check(early, X)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs

    hidden = [compiled_pickle.keep_kernels(Decorated()), compiled_pickle.keep_kernels(total)]
    check(hidden[0], X)
    check(total, torch.ones(100_000))
    save(hidden, "hidden")

    build_extended()


def build_uncached():
    function = compiled_pickle.keep_kernels(torch.compile(conditional))
    assert function(X)[1]
    save(function, "uncached")


def build_extended():
    import kernel_extensions

    extended = [compiled_pickle.keep_kernels(torch.compile(f)) for f in kernel_extensions.FUNCTIONS]
    kernel_extensions.check_all(extended)
    save(extended, "extended")


def every_branch():
    model = torch.load(FOLDER / "model.pt", weights_only=False)
    functions = list(map(pickle.loads, load("others")))
    assert "torch._dynamo" not in sys.modules
    check(model, -X, backward=True)
    check(model, X, backward=True)
    check(functions[1], X)
    run_extended()
    from torch._inductor.codegen.common import KernelTemplate

    assert KernelTemplate._template_from_string("{{ n + 1 }}").render(n=1) == "2"


def named_functions():
    module, function = load("hidden")
    check(module, X)
    torch.set_num_threads(1)
    check(function, torch.ones(100_000))
    try:
        check(load("other"), X)
    except Exception as error:
        assert "compiler" in str(error).lower()


def pool():
    import multiprocessing

    with multiprocessing.get_context("spawn").Pool(1, torch.set_num_threads, [2]) as pool:
        pool.apply(check_on_ones, [load("other")])


def uncached():
    output, is_compiled = load("uncached")(-X)
    assert is_compiled and output.allclose(X.cos())


def another_compiler():
    torch._inductor.config.cpp.cxx = ("another-compiler",)  # as $CXX would, it changes every key
    check(load("other"), X)


def run_extended():
    from kernel_extensions import check_all

    check_all(load("extended"))


def edited():
    check(load("model"), X)
    run_extended()


def compile_afresh():
    with contextlib.suppress(Exception):  # it has no compiler
        check(torch.compile(other), X)
    counts = torch._dynamo.utils.counters["inductor"]
    assert counts["fxgraph_cache_miss"] and not counts["fxgraph_cache_hit"], counts


def eight_at_once():
    def run(index):
        if index == 0:  # dies with a kernel half unpacked
            os.fsync = lambda fd: (os.ftruncate(fd, 100), os.kill(os.getpid(), signal.SIGKILL))
        os.read(gate, 1)
        check(load("other"), X)

    import multiprocessing

    gate, opener = os.pipe()
    workers = [multiprocessing.get_context("fork").Process(target=run, args=[i]) for i in range(8)]
    for worker in workers:
        worker.start()
    os.write(opener, bytes(8))
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers[1:]] == [0] * 7
    check(load("other"), X)


def run_other():
    check(load("other"), X)


def ignore_kernels():
    compiled_pickle.configure(load_kernels=False)
    check(load("other"), X)


def add_a_shape():
    f = load("other")
    check(f, X)
    check(f, torch.ones(7, 4))
    save(f, "more")


def run_added_shape():
    f = load("more")
    check(f, torch.ones(9, 4))
    check(f, X)


if __name__ == "__main__":
    globals()[sys.argv[2]]()
