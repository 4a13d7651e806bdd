"""One step of tests/kernels/test_gpus.py. The arguments are a folder and a function here.

With $STAND_IN, the tensors are fake and their values are not checked.
"""

import collections
import contextlib
import multiprocessing
import os
import pickle
import sys
from pathlib import Path

if IS_STAND_IN := os.environ.get("STAND_IN"):
    import kernel_stand_in_gpu

import compiled_pickle
import torch
import triton
from compiled_pickle import load_kernels, save_kernels
from compiled_pickle._cli.contents import contents
from kernel_models import Branching, check, other

torch.set_num_threads(2)
FOLDER = Path(sys.argv[1])
WORK = collections.Counter()


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        weight = torch.empty(64) if IS_STAND_IN else torch.rand(64)
        self.weight = torch.nn.Parameter(weight, requires_grad=not IS_STAND_IN)

    def forward(self, x):
        return (x * self.weight).sin().mean(1), torch.compiler.is_compiling()


def counting(step):
    """Runs the step with the binaries that Triton builds and the timings of Inductor counted."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    if IS_STAND_IN:
        kernel_stand_in_gpu.prepare_inductor()
    bench = CachingAutotuner.bench
    CachingAutotuner.bench = lambda *a, **k: WORK.update(timings=1) or bench(*a, **k)
    triton.knobs.compilation.listener = lambda cache_hit, **_: WORK.update(builds=not cache_hit)
    with torch._subclasses.FakeTensorMode() if IS_STAND_IN else contextlib.nullcontext():
        step()


def run(index, prepare):
    """Returns the function and the model, as `prepare` compiled them."""
    torch.cuda.set_device(index)
    with torch.device("cuda", index):
        function, model = prepare(other, "function"), prepare(Scale(), "model")
        calls = (function, torch.empty(1000, 400)), (model, torch.empty(2000, 64))
    for compiled, x in calls:
        if IS_STAND_IN:
            with torch.no_grad():
                output, is_compiled = compiled(x)
            assert is_compiled and output.device == x.device
            assert set(kernel_stand_in_gpu.LAUNCHES) == {index}
        else:
            check(compiled, x.uniform_(), backward=compiled is model)
    return function, model


def loaded(value, name):
    return load_kernels(value, FOLDER / name)


def build():
    function, model = run(0, lambda value, _: torch.compile(value))
    assert WORK["builds"] and WORK["timings"], WORK
    save_kernels(function, FOLDER / "function")
    save_kernels(model, FOLDER / "model")


def same_gpu():
    run(0, loaded)
    assert not +WORK, WORK
    assert not torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"]
    (payload,) = contents(FOLDER / "model")["kernels"]
    assert payload["fits"] and payload["gpus"][0]["name"] == torch.cuda.get_device_name(0)


def last_gpu():
    run(torch.cuda.device_count() - 1, loaded)
    assert not +WORK, WORK


def gpu_of_another_name():
    run(0, loaded)
    assert not WORK["builds"], WORK
    assert not contents(FOLDER / "model")["kernels"][0]["fits"]


def build_for_cpu():
    torch.cuda._lazy_init()
    check(function := torch.compile(other), torch.ones(2, 4))
    save_kernels(function, FOLDER / "for cpu")
    assert not contents(FOLDER / "for cpu")["kernels"][0]["gpus"]


def run_without_gpu():
    assert not torch.cuda.is_available()
    check(loaded(other, "for cpu"), torch.ones(2, 4))
    assert not torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_miss"]


def load_in_forked_worker():
    data = pickle.dumps(loaded(Scale(), "model"))
    assert not torch.cuda.is_initialized()
    torch.cuda.init()
    for load in (lambda: pickle.loads(data), lambda: loaded(Scale(), "model")):
        (worker := multiprocessing.get_context("fork").Process(target=load)).start()
        worker.join()
        assert worker.exitcode == 0


def build_pickle():
    model = compiled_pickle.keep_kernels(torch.compile(Branching().cuda(), mode="reduce-overhead"))
    run_pickle(model)
    (FOLDER / "pickle").write_bytes(pickle.dumps(model))


def run_pickle(model=None):
    twin = model or pickle.loads((FOLDER / "pickle").read_bytes())
    for _ in range(3):  # CUDA graphs warm up, record and replay
        torch.compiler.cudagraph_mark_step_begin()
        check(twin, torch.ones(2000, 4, device="cuda"), backward=True)
    assert model or not +WORK, WORK


ON_GPU = build, same_gpu, last_gpu, gpu_of_another_name, build_pickle, run_pickle

if __name__ == "__main__":
    step = globals()[sys.argv[2]]
    counting(step) if step in ON_GPU else step()
