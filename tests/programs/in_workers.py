"""Sends compiled objects to one kind of worker. The arguments name a function here, and shapes."""

import os
import sys
import compiled_pickle
import shapes
import torch
import workers


def data_loaders():
    import datasets

    values = workers.build_all(sys.argv[2:])
    rows, table = workers.Rows(values), datasets.Dataset.from_dict({"n": [1]})
    kinds = [
        rows,
        workers.Stream(values),
        table.with_transform(rows.transform),
        table.to_iterable_dataset().map(rows.update),
    ]
    first, *others = torch.utils.data.DataLoader(
        workers.Chained(*kinds),
        None,
        num_workers=1,
        collate_fn=workers.as_is,
        multiprocessing_context=os.environ["START_METHOD"],
    )
    assert others == [first] * 3
    workers.check(first, values)


def executors():
    import concurrent.futures
    import multiprocessing
    import distributed
    import joblib

    values = workers.build_all(sys.argv[2:])
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        workers.check(pool.submit(workers.report, values).result(), values)

    values = workers.build_all(sys.argv[2:], by_value=True)
    (found,) = joblib.Parallel(2)([joblib.delayed(workers.report)(values)])
    workers.check(found, values)

    cluster = distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster) as client:
        workers.check(client.submit(workers.report, values).result(), values)


def two_ranks():
    values, model = workers.build_all(sys.argv[2:]), shapes.build("module")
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


if __name__ == "__main__":
    compiled_pickle.configure(**workers.SETTINGS)
    globals()[sys.argv[1]]()
