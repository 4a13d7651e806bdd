"""Runs Datasets over compiled shapes, and reports which transforms were computed."""

import functools
import json
from pathlib import Path

import compiled_pickle  # noqa: F401
import datasets
import multiprocess
import shapes
import torch


def noting(graph, inputs):
    """A backend that leaves a trace in a file, where a worker's can be seen too."""

    def run(*args):
        with open("runs", "a") as file:
            print("workers" if multiprocess.parent_process() else "parent", file=file)
        return graph.forward(*args)

    return run


def value_of(model, row):
    return {"y": model(shapes.X * row["n"]).sum().item()}


def by_keyword(row, model):
    return value_of(model, row)


def by_global(row):
    return value_of(MODEL, row)


def by_module_attribute(row):
    return value_of(shapes.MODEL, row)


class Transform:
    def __init__(self, model):
        self.model = model

    def __call__(self, row):
        return value_of(self.model, row)


def ways_to_pass(model):
    """(function, its keyword arguments), for each way that a transform can hold its model."""
    global MODEL
    MODEL = shapes.MODEL = model
    return {
        "global": (by_global, {}),
        "closure": (lambda row: value_of(model, row), {}),
        "module attribute": (by_module_attribute, {}),
        "fn_kwargs": (by_keyword, {"model": model}),
        "partial": (functools.partial(by_keyword, model=model), {}),
        "callable object": (Transform(model), {}),
    }


def keeps(function, row, **arguments):
    return function(row, **arguments)["y"] != 0.5


def generate(function, arguments):
    yield function({"n": 1}, **arguments)


def rows():
    if not Path("rows").exists():
        datasets.Dataset.from_dict({"n": [1, 2]}).save_to_disk("rows")
    return datasets.load_from_disk("rows")


def watched(operation):
    """The result's rows, and who ran compiled code to make them."""
    Path("runs").write_text("")
    result = operation().to_list()
    return result, min(Path("runs").read_text().split(), default="nobody")


def run_all(model):
    found = {}
    for way, (function, arguments) in ways_to_pass(model).items():
        test = functools.partial(keeps, function)
        generated = {"function": function, "arguments": arguments}
        operations = {
            "map": functools.partial(rows().map, function, fn_kwargs=arguments),
            "filter": functools.partial(rows().filter, test, fn_kwargs=arguments),
            "from_generator": functools.partial(
                datasets.Dataset.from_generator, generate, gen_kwargs=generated
            ),
        }
        for name, operation in operations.items():
            found[f"{name} by {way}"] = watched(operation)
    return found


def build(name):
    """The shapes that were compiled at import count their graphs, which a fingerprint sees."""
    if name in shapes.BUILDERS:
        return shapes.build(name, backend=noting)
    source = Path(shapes.__file__).read_text().replace("backend=counting", "backend=noting")
    namespace = {"__name__": "__main__", "noting": noting}
    exec(compile(source, "noting_shapes.py", "exec"), namespace)
    return namespace["build"](name)


def report(warm, names):
    found = {}
    for name in names:
        torch._dynamo.reset()
        model = build(name)
        if warm:
            model(shapes.X)
        found |= {f"{name}: {key}": value for key, value in run_all(model).items()}
    print(json.dumps(found))
