"""Hashing does nothing to the program, and never passes off what it could not read."""

import _thread
import functools
import gc
import importlib
import pickle
import signal
import socket
import sys
import tracemalloc
import warnings
import weakref
from unittest.mock import MagicMock

import pytest
import torch
from compiled_pickle import FingerprintError, configure, fingerprint
from pairs import define


@pytest.fixture
def hashes():
    """Datasets' hash of a value, with our part in it and without."""
    from datasets.fingerprint import Hasher

    def both(value):
        ours = Hasher.hash(value)
        with configure(datasets="off"):
            return ours, Hasher.hash(value)

    return both


LAZY_MODULES = {
    "plain": "import os\nK = 2\nclass C:\n k = [1]\n def m(self, a=3): pass\ndef g(): return K",
    "with a model": "import torch\nmodel = torch.nn.Linear(1, 1)\nK = 2\ndef g(): return model, K",
}


@pytest.mark.parametrize("source", LAZY_MODULES.values(), ids=LAZY_MODULES)
@pytest.mark.parametrize("use", ["import {0}; return {0}.g()", "from {0} import g; return g()"])
def test_a_lazy_import_counts_without_being_run(helper, source, use):
    name = helper(source)
    function = define(f"def f(): {use.format(name)}")
    before = fingerprint(function)
    assert name not in sys.modules
    function()
    assert fingerprint(function) == before
    sys.modules[name].K = 3
    assert fingerprint(function) != before
    del sys.modules[name]
    helper(source.replace("K = 2", "K = 4"), name)
    assert fingerprint(function) != before


def test_a_plain_module_counts_alike_if_it_was_imported_before_any_hashing(helper):
    name = helper(LAZY_MODULES["plain"])
    function = define(f"def f():\n import {name}\n return {name}.g()")
    function()
    after_import = fingerprint(function)
    del sys.modules[name]
    assert fingerprint(function) == after_import


def test_a_module_that_is_edited_after_its_import_counts_as_it_runs(helper):
    name = helper(LAZY_MODULES["with a model"])
    function = define(f"def f():\n import {name}\n return {name}.g()")
    before = fingerprint(function)
    function()
    helper("K = 9\ndef g(): return K", name)
    assert fingerprint(function) == before


@pytest.mark.datasets
def test_a_value_without_torch_has_none_of_its_code_run(helper, hashes):
    steps = importlib.import_module(
        helper("""
            calls = []
            class Watched:
                def __getattribute__(self, name):
                    calls.append(name)
                    return object.__getattribute__(self, name)
            watched = Watched()
            def step(row): return watched
        """)
    )
    ours, own = hashes(steps.step)
    assert ours == own and steps.calls == []


@pytest.mark.datasets
def test_a_value_without_torch_takes_no_memory(helper, hashes):
    steps = importlib.import_module(helper("def step(row): return table"))
    for table in ({str(n): [n, {"n": n}] for n in range(200_000)}, MagicMock()):
        steps.table = table
        hashes(steps.step)
        tracemalloc.start()
        ours, own = hashes(steps.step)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert ours == own and peak < 1 << 20


@pytest.mark.datasets
def test_a_tensor_is_found_among_many_objects(helper, hashes):
    steps = importlib.import_module(helper("class Row: pass\ndef step(row): return table"))
    steps.table = [steps.Row() for _ in range(20_000)]
    assert len(set(hashes(steps.step))) == 1
    steps.table[-1].weight = [{"w": (torch.ones(1),)}]
    assert hashes(steps.step)[0] == fingerprint(steps.step)


def test_a_partial_keeps_its_pickle():
    partial = functools.partial(max, 1)
    before = pickle.dumps(partial)
    fingerprint([partial, torch.ones(1)])
    assert pickle.dumps(partial) == before


class Stop(Exception):
    pass


@pytest.mark.parametrize("inside", ["[[n] for n in range(10**6)]", "Slow()"])
def test_a_signal_handlers_exception_ends_the_walk(helper, inside, interruptible):
    def stop(*arguments):
        raise Stop

    steps = importlib.import_module(
        helper(f"""
            class Slow:
                def __reduce__(self):
                    while True: pass
            value = {inside}
            def step(): return value
        """)
    )
    previous = signal.signal(signal.SIGALRM, stop)
    try:
        with pytest.raises(Stop):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            while True:
                fingerprint(steps.step)
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("method", ["__fingerprint__", "__getstate__"])
@pytest.mark.parametrize("mistake", ["self.scael", "None + 1"])
def test_a_mistake_behind_an_import_is_an_error(helper, method, mistake):
    source = f"class C:\n def {method}(self): return {mistake}\nc = C()\ndef step(): return c"
    with pytest.raises(FingerprintError, match=r"step.__globals__\['c'\].*(scael|NoneType)"):
        fingerprint(importlib.import_module(helper(source)).step)


def test_only_what_stock_would_not_see_counts_by_type_and_warns_once(helper):
    name = helper("lines = (c for c in 'a')\ndef step(): lines\ndef make(): return lambda: lines")
    steps = importlib.import_module(name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert fingerprint(steps.step) == fingerprint(steps.step)
    assert [f"{name}.step.__globals__['lines']" in str(each.message) for each in caught] == [True]
    for seen in (steps.make(), define("def f(): steps.step()", steps=steps), steps):
        with pytest.raises(FingerprintError, match="generator"):
            fingerprint(seen)


@pytest.mark.datasets
def test_nothing_raises_where_stock_succeeds(tmp_path, hashes):
    import datasets

    class Settings:
        def __fingerprint__(self):
            raise KeyError("mistake")

    settings = Settings()

    def generate():
        yield {"y": torch.ones(1).item(), "settings": type(settings).__name__}

    with pytest.warns(UserWarning, match="mistake"):
        made = [datasets.Dataset.from_generator(generate, cache_dir=tmp_path) for _ in "ab"]
    assert made[0][0]["y"] == 1 and made[0].cache_files != made[1].cache_files
    with socket.socket() as live, pytest.warns(UserWarning), pytest.raises(FingerprintError):
        hashes([torch.ones(1), live])


class Embedder:
    @functools.cached_property
    def model(self):
        return torch.nn.Linear(1, 1)

    def __call__(self, row):
        return {"y": self.model(torch.ones(1)).item()}


@pytest.mark.datasets
def test_a_lazily_loaded_model_is_not_kept_alive(rows):
    embedder = Embedder()
    before = fingerprint(embedder)
    assert rows.map(embedder).cache_files == rows.map(embedder).cache_files
    assert fingerprint(embedder) != before
    model = weakref.ref(embedder.model)
    del embedder
    gc.collect()
    assert model() is None


@pytest.fixture
def skipped_load(rows):
    """A list of one embedder, whose model a hit has left unloaded."""
    for embedder in (Embedder(), Embedder()):
        torch.manual_seed(0)  # the load draws its weights
        rows.map(embedder)
    assert "model" not in vars(embedder)
    return [embedder]


@pytest.mark.datasets
def test_nor_is_one_that_the_program_loads_after_a_hit(skipped_load):
    model = weakref.ref(skipped_load.pop().model)
    gc.collect()
    assert model() is None


@pytest.mark.datasets
@pytest.mark.parametrize("generation", [0, 2])
def test_ctrl_c_during_a_collection_is_not_lost(skipped_load, interruptible, generation):
    class Garbage:
        __del__ = staticmethod(_thread.interrupt_main)  # no Python code runs, so it stays pending

    gc.collect()
    with pytest.raises(KeyboardInterrupt):
        garbage = Garbage()
        garbage.cycle = garbage
        del garbage
        gc.collect(generation)
        signal.raise_signal(signal.SIGCHLD)  # which runs the handlers of all pending signals
