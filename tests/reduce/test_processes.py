import json
import pickle

import cloudpickle
import pytest
import shapes

LIGHT_MODULE = """
import torch

class Probe(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, x):
        return x * self.weight

def probe(x):
    return x + 1

runs = []

def backend(graph, inputs):
    return lambda *args: runs.append(None) or graph.forward(*args)
"""


def test_the_import_imports_no_heavy_library(python):
    done = python("""
        import sys, compiled_pickle
        compiled_pickle.fingerprint({"a": [1, lambda x: x]})
        print([name for name in ("torch", "numpy", "dill", "datasets") if name in sys.modules])
    """)
    assert done.stdout.strip() == "[]"


def test_every_shape_loads_in_a_process_that_never_imported_the_package(python, tmp_path):
    originals = {name: shapes.build(name) for name in shapes.NAMES}
    (tmp_path / "stored").write_bytes(cloudpickle.dumps(originals))
    done = python("""
        import json, pickle
        loaded = pickle.load(open("stored", "rb"))
        import shapes
        print(json.dumps({name: shapes.observe(value) for name, value in loaded.items()}))
    """)
    expected = {name: list(shapes.observe(value)) for name, value in originals.items()}
    assert json.loads(done.stdout) == expected


def test_loading_is_lazy_and_the_first_call_is_safe_under_threads(python, tmp_path):
    (tmp_path / "light.py").write_text(LIGHT_MODULE)
    python("""
        import pickle, torch, compiled_pickle, light
        own = light.Probe()
        own.forward = torch.compile(own.forward, backend=light.backend)
        hooked = torch.compile(light.Probe(), backend=light.backend)
        hooked.register_buffer("extra", torch.ones(1))
        values = [hooked, own, torch.compile(light.probe, backend=light.backend)]
        if hasattr(torch.nn.Module, "compile"):
            values.append(light.Probe())
            values[-1].compile(backend=light.backend)
        pickle.dump(values, open("stored", "wb"))
    """)
    python("""
        import copy, pickle, sys, threading, torch, light
        from concurrent.futures import ThreadPoolExecutor
        values = pickle.load(open("stored", "rb"))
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
    """)


def test_objects_compiled_before_the_import(python):
    python("""
        import torch, shapes
        from torch import compile
        cases = [
            {"backend": shapes.counting, "fullgraph": True, "dynamic": True},
            {"backend": "aot_eager"},
            {"options": {"epilogue_fusion": False}},
        ]
        if shapes.TORCH >= (2, 5):
            cases.append({"mode": "max-autotune", "dynamic": False})
        if shapes.TORCH >= (2, 13):
            cases.append({"name": "n", "recompile_limit": 2, "isolate_recompiles": True})
        early = [(case, compile(target, **case)) for case in cases for target in (shapes.Net(), shapes.scale)]
        built = {name: shapes.build(name) for name in shapes.NAMES}

        import compiled_pickle
        for case, value in early:
            assert compiled_pickle.compile_args(shapes.through_torch(value)) == case, case
        options = {"triton.cudagraphs": True}
        assert compiled_pickle.compile_args(compile(shapes.scale, options=options)) == {"options": options}
        for name, value in built.items():
            assert compiled_pickle.fingerprint(value) == compiled_pickle.fingerprint(shapes.build(name))
            assert shapes.observe(shapes.SERIALIZERS["dill"](value)) == shapes.observe(value), name
    """)


@pytest.mark.since((2, 5))
def test_stock_pickles_still_load(python, tmp_path):
    python("""
        import pickle, sys, torch, shapes
        pickle.dump(torch.compile(shapes.Net(), backend=shapes.counting), open("stored", "wb"))
        assert "compiled_pickle" not in sys.modules
    """)
    loaded = pickle.loads((tmp_path / "stored").read_bytes())
    assert shapes.observe(loaded)[1] == 1
    assert shapes.observe(pickle.loads(pickle.dumps(loaded))) == shapes.observe(loaded)


MAIN_CODE = """
import torch, compiled_pickle
from shapes import counting, plus_one

@torch.compile
def bare(x):
    return x + 1

@torch.compile(backend=counting)
def function(x):
    return x + 1

@torch.compile(backend=counting)
def recursive(x, depth=2):
    return x if depth == 0 else recursive(x + 1, depth - 1)

@plus_one
@torch.compile(backend=counting)
def wrapped(x):
    return function(x) * 2

class Model(torch.nn.Module):
    @torch.compile(backend=counting)
    def forward(self, x):
        return x * 3

values = [function, recursive, wrapped, Model(), Model().forward]
"""

CHECK_MAIN = """
import cloudpickle, dill, shapes
expected = [shapes.observe(value) for value in values]
for label, through in shapes.SERIALIZERS.items():
    assert [shapes.observe(through(value)) for value in values] == expected, label
    assert compiled_pickle.is_compiled(through(bare)), label
    assert compiled_pickle.compile_args(through(bare)) == {}, label
with open("stored", "wb") as file:
    cloudpickle.dump([expected, cloudpickle.dumps(values), dill.dumps(values, recurse=True)], file)
"""


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(MAIN_CODE + CHECK_MAIN, id="script"),
        pytest.param(
            "from IPython.core.interactiveshell import InteractiveShell\n"
            f"for cell in {[MAIN_CODE, CHECK_MAIN]!r}:\n"
            "    InteractiveShell.instance().run_cell(cell).raise_error()",
            id="IPython",
            marks=pytest.mark.ecosystem,
        ),
    ],
)
def test_what_is_defined_in_main_travels_by_value(python, tmp_path, script):
    python(script, IPYTHONDIR=str(tmp_path))
    expected, *stored = pickle.loads((tmp_path / "stored").read_bytes())
    for data in stored:
        assert b"dynamo" not in data
        assert [shapes.observe(value) for value in pickle.loads(data)] == expected


@pytest.mark.parametrize("library", ["multiprocessing", "multiprocess"])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pools_run_every_shape_compiled(python, library, method):
    python(f"""
        import {library}, compiled_pickle, shapes
        if __name__ == "__main__":
            by_value = {library == "multiprocess"}
            names = [name for name in shapes.NAMES if by_value or name not in shapes.BY_VALUE_ONLY]
            values = [shapes.build(name) for name in names]
            with {library}.get_context("{method}").Pool(1) as pool:
                assert pool.map(shapes.observe, values) == list(map(shapes.observe, values))
    """)


def test_settings_reach_workers(python):
    python("""
        import multiprocessing, pickle, compiled_pickle

        def backend(graph, inputs):
            return graph.forward

        def arguments(data):
            try:
                found = compiled_pickle.compile_args(pickle.loads(data))["backend"]
            except (ValueError, pickle.UnpicklingError) as error:
                return str(error)
            return getattr(found, "__name__", found)

        def ask(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.apply(arguments, [data])

        if __name__ == "__main__":
            import torch
            data = pickle.dumps(torch.compile(arguments, backend="eager"))
            with compiled_pickle.configure(on_load="eager"):
                assert "not compiled" in ask("forkserver")
            assert ask("forkserver") == "eager"
            with compiled_pickle.configure(on_load={"backend": backend}):
                assert ask("spawn") == "backend"
            with compiled_pickle.configure(on_load={"backend": lambda graph, inputs: graph}):
                assert "could not reach this process" in ask("spawn")
    """)
