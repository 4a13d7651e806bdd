"""Loads and copies without importing Dynamo, then makes the first calls from many threads."""

import copy
import pickle
from pathlib import Path
import sys
import threading
import torch
import light
from concurrent.futures import ThreadPoolExecutor

values = pickle.loads(Path("stored").read_bytes())
import compiled_pickle

values = copy.deepcopy(pickle.loads(pickle.dumps(values)))
wrapper = values[0]
assert all(map(compiled_pickle.is_compiled, values))
assert list(wrapper.state_dict()) == ["extra", "_orig_mod.weight"]
wrapper.eval().note = "passed on"
assert not wrapper._orig_mod.training and wrapper._orig_mod.note == "passed on"
before = compiled_pickle.fingerprint(values, compile_args=False)
assert "torch._dynamo" not in sys.modules

barrier = threading.Barrier(8)


def call(index):
    barrier.wait()
    return values[index % len(values)](torch.ones(1)).item()


with ThreadPoolExecutor(8) as pool:
    results = list(pool.map(call, range(8)))
assert results == [2 if index % len(values) == 2 else 1 for index in range(8)], results
assert len(light.runs) == 8
assert type(wrapper) is torch._dynamo.eval_frame.OptimizedModule and not wrapper.training
assert compiled_pickle.fingerprint(values, compile_args=False) == before
