import copy
import functools
import importlib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from compiled_pickle import configure
from pairs import define

pytestmark = pytest.mark.ecosystem


def linear(weight=1.0):
    model = torch.nn.Linear(1, 1, bias=False)
    model.weight.data.fill_(weight)
    return model


def predict(model, x):
    return model(x)


def with_compiled_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")
    return model.forward


CALLABLES = {
    "model": lambda model: model,
    "compiled model": lambda model: torch.compile(model, backend="eager"),
    "compiled forward": with_compiled_forward,
    "method": lambda model: model.forward,
    "partial": lambda model: functools.partial(define("def f(m, x): return m(x)"), model),
    "closure": lambda model: lambda x: model(x),
}


@pytest.fixture
def memory(tmp_path):
    import joblib

    return joblib.Memory(tmp_path, verbose=0)


@pytest.mark.filterwarnings("ignore:Cannot (inspect|detect)")
@pytest.mark.parametrize("name", CALLABLES)
def test_a_cached_callable_is_keyed_on_its_weights(memory, name):
    def call(weight):
        cached = memory.cache(CALLABLES[name](linear(weight)))
        result = cached.call_and_shelve(torch.ones(1))
        return result.get().item(), result.metadata["time"]

    first = call(2.0)
    assert first[0] == 2 and call(5.0)[0] == 5 and call(2.0) == first


def count_weights(a, b):
    return len({*a.parameters(), *b.parameters()})


def tied_and_untied():
    a, b, c = linear(), linear(), linear()
    b.weight = a.weight
    return [(a, b), (a, c)]


def with_grads():
    models = [linear(), linear()]
    for number, model in enumerate(models, 1):
        model.weight.grad = torch.full((1, 1), float(number))
    return [(model,) for model in models]


LOOK_ALIKES = {
    "ties": (count_weights, tied_and_untied),
    "grads": (lambda model: model.weight.grad.item(), with_grads),
    "strides": (lambda x: x.stride(), lambda: [(torch.ones(2, 2),), (torch.ones(2, 2).T,)]),
    "leaves": (
        lambda x: x.is_leaf,
        lambda: [(leaf := torch.ones(1, requires_grad=True),), (leaf * 1,)],
    ),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_arguments_with_equal_values_are_kept_apart(memory, name):
    import dask
    import joblib

    function, build = LOOK_ALIKES[name]
    calls = build()
    expected = [function(*arguments) for arguments in calls]
    assert expected[0] != expected[1]
    assert [memory.cache(function)(*arguments) for arguments in calls] == expected
    assert joblib.hash(calls[0]) != joblib.hash(calls[1])
    tasks = [dask.delayed(function, pure=True)(*arguments) for arguments in calls]
    assert list(dask.compute(*tasks, scheduler="sync")) == expected


def test_dask_keeps_autograd_graphs_apart():
    from dask.base import tokenize

    zero = torch.zeros(1, requires_grad=True)
    a, b = zero * 2, zero * 3
    assert tokenize(a) != tokenize(b)


def test_dask_draws_a_sample_for_each_dropout_model():
    from dask.base import tokenize

    a, b = (torch.nn.Sequential(linear(), torch.nn.Dropout()) for _ in "ab")
    assert tokenize(a) != tokenize(b) and tokenize(a.eval()) == tokenize(b.eval())


def test_dask_sees_a_model_in_a_closure_or_an_object():
    from dask.base import tokenize
    from pairs import Plain

    for hold in (CALLABLES["closure"], lambda model: Plain(model=model)):
        a, b, c = (hold(linear(weight)) for weight in (1.0, 1.0, 2.0))
        assert tokenize(a, ensure_deterministic=True) == tokenize(b) != tokenize(c)


def test_an_argument_that_joblib_ignores_does_not_count(memory):
    cached = memory.cache(predict, ignore=["model"])
    assert [cached(linear(weight), torch.ones(1)).item() for weight in (2.0, 5.0)] == [2, 2]


def test_a_cached_function_that_calls_itself_hits(memory):
    @memory.cache
    def total(count):
        return torch.zeros(1) if count == 0 else total(count - 1) + 1

    assert total(3).item() == 3
    assert all(total.check_call_in_cache(count) for count in range(4))


def test_a_call_without_a_fingerprint_is_computed_each_time(memory):
    import joblib

    database = sqlite3.connect(":memory:")
    database.execute("create table rows (x)")

    @memory.cache
    def size(x):
        return x * database.execute("select count(*) from rows").fetchone()[0]

    with pytest.warns(UserWarning, match="joblib cannot cache this.*database"):
        for count in (1, 2):
            database.execute("insert into rows values (1)")
            assert size(torch.ones(1)).item() == count

    model = linear()
    model.mistake = define("class C:\n def __fingerprint__(self): 1 / 0\nf = C")()
    model.mistake.__class__.__reduce__ = lambda self: (int, ())
    assert joblib.hash(model) != joblib.hash(copy.deepcopy(model))


def files_in(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def test_workers_notice_new_weights_and_share_the_parents_entries(run_program):
    said = run_program("joblib_in_workers.py").stdout.split("\n")
    assert said[:4] == ["[2.0, 3.0] 2", "[2.0, 3.0] 2", "[10.0, 15.0] 4", "[10.0, 15.0] 4"]


def test_asking_whether_a_call_is_cached_changes_nothing(memory, tmp_path):
    class Gather:
        def __init__(self):
            self.seen, self.model = [], linear()

        def __call__(self, x):
            self.seen.append(x)
            return self.model(torch.tensor([x])).item()

    memory.cache(Gather())(1.0)
    before, cached = files_in(tmp_path), memory.cache(fresh := Gather())
    assert [cached.check_call_in_cache(x) for x in (1.0, 2.0)] == [True, False]
    assert fresh.seen == [] and files_in(tmp_path) == before
    assert cached(1.0) == 1 and fresh.seen == [1.0] and not cached.check_call_in_cache(1.0)


def test_a_forced_or_expired_call_changes_the_program_once(tmp_path):
    import joblib

    seen, is_valid = [], [True]

    def gather(x):
        seen.append(x.item())

    cached = joblib.Memory(tmp_path, verbose=0).cache(
        gather, cache_validation_callback=lambda metadata: is_valid[0]
    )
    for call, is_valid[0] in ((cached, True), (cached, True), (cached.call, True), (cached, False)):
        seen.clear()
        call(torch.ones(1))
        assert seen == [1]


def test_limits_and_clearing_take_the_records_too(memory, tmp_path):
    table = {}

    @memory.cache
    def fill(n):
        table["values"] = torch.full((25_000,), float(n))

    shelved = [fill.call_and_shelve(n) for n in range(8)]
    assert sum(files_in(tmp_path).values()) > 800_000
    shelved[0].clear()
    assert len(list(tmp_path.rglob("*.record"))) == 7
    memory.reduce_size(bytes_limit=250_000)
    assert 200_000 < sum(files_in(tmp_path).values()) < 250_000
    fill.clear(warn=False)
    assert not list(tmp_path.rglob("compiled_pickle"))


def test_a_cached_function_may_use_datasets_pools(memory, tmp_path):
    import datasets

    files = [str(tmp_path / f"{name}.jsonl") for name in "ab"]

    @memory.cache
    def total():
        options = {"data_files": files, "cache_dir": str(tmp_path / "hf"), "num_proc": 2}
        return torch.tensor(list(datasets.load_dataset("json", **options)["train"]["n"])).sum()

    for value in (1, 25):
        for name in files:
            Path(name).write_text(f'{{"n": {value}}}')
        assert total() == 2 * value


def test_a_pipeline_fits_its_step_once(tmp_path, helper, capsys):
    import numpy
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import Pipeline

    source = """
        import torch
        from sklearn.base import BaseEstimator, TransformerMixin
        class Features(TransformerMixin, BaseEstimator):
            def fit(self, x, y=None):
                print("fitted")
                self.mean_ = x.mean()
                return self
            def transform(self, x): return torch.tensor(x - self.mean_).numpy()
    """
    step, x = importlib.import_module(helper(source)).Features, numpy.arange(5.0)[:, None]
    for alpha in (1, 2, 3):
        Pipeline([("f", step()), ("r", Ridge(alpha))], memory=str(tmp_path)).fit(x, x[:, 0])
    assert capsys.readouterr().out == "fitted\n"


def test_calls_that_change_one_list_from_two_threads_are_not_skipped(memory):
    seen, meeting = [], threading.Barrier(2)
    with configure(ignore=["*['meeting']"]):

        @memory.cache
        def gather(x):
            meeting.wait(60)
            seen.append(torch.tensor(x).item())
            meeting.wait(60)

        for _ in "ab":
            seen.clear()
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(gather, [1, 2]))
            assert sorted(seen) == [1, 2]
