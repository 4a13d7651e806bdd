"""Does what every first compilation does, in the process that the tests of kernels are forked from.
It leaves out all that concerns the C++ compiler, the CPU or the cache folder."""

import gc
import importlib
import tempfile

import torch
from torch._inductor import codecache
from torch._inductor.fx_passes import joint_graph, post_grad, pre_grad

for name in ("compile_fx", "scheduler", "codegen.cpp", "codegen.wrapper"):
    importlib.import_module(f"torch._inductor.{name}")

with torch.no_grad():
    torch.compile(torch.nn.Linear(1, 1), backend="aot_eager")(torch.ones(1))
torch.compiler.reset()
torch._dynamo.utils.counters.clear()
codecache.torch_key()
codecache.triton_key()
if not torch.backends.cuda.is_built():  # there, a child cannot use autograd once its parent has
    joint_graph.lazy_init(torch.device("cpu"))
    pre_grad.lazy_init()
    post_grad.lazy_init()

tempfile.tempdir = None  # each child is given its own
gc.freeze()
