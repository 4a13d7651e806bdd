import textwrap

import pytest
import shapes
from compiled_pickle import compile_args, is_compiled

pytestmark = pytest.mark.ecosystem


@pytest.fixture
def in_parent(python):
    def run(body):
        head = "import compiled_pickle, torch, shapes, workers\nif __name__ == '__main__':\n"
        body = "compiled_pickle.configure(**workers.SETTINGS)\n" + textwrap.dedent(body)
        python(head + textwrap.indent(body, "    "), GLOO_SOCKET_IFNAME="lo")

    return run


def test_data_loaders(in_parent):
    in_parent("""
        import datasets
        values = workers.build_all()
        rows, table = workers.Rows(values), datasets.Dataset.from_dict({"n": [1]})
        kinds = [
            rows,
            workers.Stream(values),
            table.with_transform(rows.transform),
            table.to_iterable_dataset().map(rows.update),
        ]
        for method in ("fork", "spawn", "forkserver"):
            loader = torch.utils.data.DataLoader(
                workers.Chained(*kinds), None, num_workers=1, collate_fn=workers.as_is, multiprocessing_context=method
            )
            first, *others = loader
            assert others == [first] * 3
            workers.check(first, values)
    """)


def test_executors_joblib_and_dask(in_parent):
    in_parent("""
        import concurrent.futures, multiprocessing, distributed, joblib
        values = workers.build_all()
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            workers.check(pool.submit(workers.report, values).result(), values)

        values = workers.build_all(by_value=True)
        (found,) = joblib.Parallel(2)([joblib.delayed(workers.report)(values)])
        workers.check(found, values)

        cluster = distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None)
        with cluster, distributed.Client(cluster) as client:
            workers.check(client.submit(workers.report, values).result(), values)
    """)


def test_joblibs_reused_workers_follow_the_settings(python):
    python("""
        import joblib, compiled_pickle

        def datasets_setting():
            return compiled_pickle._settings.current.datasets

        def in_worker():
            return joblib.Parallel(2)([joblib.delayed(datasets_setting)()])[0]

        assert in_worker() == "torch"
        with compiled_pickle.configure(datasets="off"):
            assert in_worker() == "off"
        assert in_worker() == "torch"
    """)


def test_two_rank_ddp(in_parent):
    in_parent("""
        import os
        values, model = workers.build_all(), shapes.build("module")
        queue = torch.multiprocessing.get_context("spawn").SimpleQueue()
        ranks = torch.multiprocessing.spawn(
            workers.train, (os.path.abspath("store"), values, model, queue), nprocs=2, join=False
        )
        while not ranks.join():
            pass
        (model(shapes.X).sum() + model(shapes.X + 1).sum()).div(2).backward()
        for found, ran_compiled, gradient in (queue.get(), queue.get()):
            workers.check(found, values)
            assert ran_compiled
            torch.testing.assert_close(torch.tensor(gradient), model.linear.bias.grad)
    """)


@pytest.mark.parametrize("package", ["ray", "pyspark"])
def test_vendored_cloudpickle(package):
    library = __import__(f"{package}.cloudpickle", fromlist=["dumps"])
    for name in shapes.NAMES:
        original = shapes.build(name)
        twin = library.loads(library.dumps(original))
        assert is_compiled(twin) and compile_args(twin) == compile_args(original), name
        assert shapes.observe(twin) == shapes.observe(original), name
        shapes.reset()


@pytest.mark.parametrize("imports", ["lightning, compiled_pickle", "compiled_pickle, lightning"])
def test_lightnings_own_wrapping_of_compile(python, imports):
    python(f"""
        import {imports}
        import pickle, torch, shapes
        from compiled_pickle import compile_args, fingerprint

        module = shapes.Net()
        plain = fingerprint(module)
        assert fingerprint(torch.compile(module)) == plain
        twin = pickle.loads(pickle.dumps(torch.compile(module, backend="eager", dynamic=True)))
        before = pickle.dumps(twin._compile_kwargs), fingerprint(twin)
        twin(shapes.X)
        assert (pickle.dumps(twin._compile_kwargs), fingerprint(twin)) == before

        twin = pickle.loads(pickle.dumps(shapes.build("module", dynamic=True)))
        prepared = lightning.Fabric(accelerator="cpu").setup(twin)
        assert shapes.observe(prepared)[1] == 1
        assert compile_args(prepared._forward_module) == {{"backend": shapes.counting, "dynamic": True}}
    """)
