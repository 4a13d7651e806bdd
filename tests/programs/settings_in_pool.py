"""Checks that `on_load` reaches the workers of a pool."""

import multiprocessing
import pickle

import compiled_pickle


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
