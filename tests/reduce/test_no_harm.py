import json

import shapes

COUNTS = """
    import json, sys, warnings
    if sys.argv[1] != "stock":
        import compiled_pickle
    import torch, shapes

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
        for name in shapes.NAMES
    }
    found["compiles inside"] = counts(torch.compile(compiles_inside, backend=shapes.counting))
    print(json.dumps(found))
"""


def test_graph_counts_equal_stock_torchs(python):
    stock, imported, loaded = (
        json.loads(python(COUNTS, mode).stdout) for mode in ("stock", "imported", "loaded")
    )
    assert all(stock[name][0][0] > 0 for name in shapes.NAMES)
    assert imported == stock
    if shapes.TORCH == (2, 5):  # docs/pickling.md has this limit
        del loaded["decorated forward"][1:], stock["decorated forward"][1:]
    if shapes.TORCH == (2, 0):  # its own module wrapper breaks an outer graph, and a copy may not
        del loaded["autocast"][1:], stock["autocast"][1:]  # docs/pickling.md has this limit
        for name in set(shapes.NAMES) - {"autocast"}:
            for place in (1, 2):
                ours, theirs = loaded[name][place], stock[name][place]
                if isinstance(theirs, str) or (isinstance(ours, list) and ours < theirs):
                    loaded[name][place] = theirs
    assert loaded == stock


PLAIN_PICKLES = """
    import collections, copy, dataclasses, hashlib, io, pickle, sys
    if sys.argv[1] != "stock":
        import compiled_pickle
    import cloudpickle, dill, numpy, torch, shapes

    torch.compile(shapes.scale, backend="eager")(shapes.X)
    torch.manual_seed(0)
    namespace = {"__name__": "data", "__import_me": 1, "n_1234567890_c0": 2}
    values = [
        [1, "a", {2.0}, collections.OrderedDict(a=1), namespace, numpy.arange(3)],
        [shapes.scale, shapes.Net, len, torch.nn.ReLU(), shapes.Scaler.halve],
    ]
    data = [pickle.dumps(values, protocol) for protocol in range(6)]
    data.append(pickle.dumps(torch.optim.Adam._init_group))  # which Dynamo has disabled
    data += [pickle._dumps(values), dill.dumps(values), cloudpickle.dumps(values)]
    data += [dill.dumps(shapes.plus_one(shapes.scale)), cloudpickle.dumps(lambda: torch.ones(1))]
    file = io.BytesIO()
    torch.save([shapes.Net(), torch.nn.LSTM(2, 2)], file)
    import zipfile
    archive = zipfile.ZipFile(file)
    data.append(archive.read(archive.namelist()[0]))
    print([hashlib.sha1(each).hexdigest() for each in data])
    function = shapes.plus_one(shapes.scale)
    assert copy.deepcopy(function) is function
"""


def test_pickles_with_nothing_compiled_are_byte_identical(python):
    stock, ours = (python(PLAIN_PICKLES, mode, seed=1).stdout for mode in ("stock", "imported"))
    assert ours == stock
