"""Prints the graphs, runs and graph breaks of shapes. The arguments are "stock", "imported" or
"loaded", and then the shapes' names."""

import json
import sys

if sys.argv[1] != "stock":
    import compiled_pickle  # noqa: F401
import torch
import shapes


def counts(function):
    shapes.reset()
    try:
        for rows in (2, 2, 4):
            function(torch.ones(rows, 3))
    except Exception as error:
        return type(error).__name__
    breaks = sum(torch._dynamo.utils.counters["graph_break"].values())
    return len(shapes.GRAPHS), len(shapes.RUNS), breaks


def build(name):
    value = shapes.build(name)
    return shapes.SERIALIZERS["cloudpickle"](value) if sys.argv[1] == "loaded" else value


def nested(inner):
    return torch.compile(lambda x: inner(x * 2) * 3, backend=shapes.counting, fullgraph=True)


def after_a_break(inner):
    def outer(x):
        x = x * 2
        print(end="")
        return inner(x) * 3

    return torch.compile(outer, backend=shapes.counting)


def compiles_inside(x):
    return torch.compile(shapes.scale, backend=shapes.counting)(x * 2) * 3


found = {
    name: [counts(build(name)), counts(nested(build(name))), counts(after_a_break(build(name)))]
    for name in sys.argv[2:]
}
found["compiles inside"] = counts(torch.compile(compiles_inside, backend=shapes.counting))
print(json.dumps(found))
