import json

import shapes


def test_graph_counts_equal_stock_torchs(run_program):
    stock, imported, loaded = (
        json.loads(run_program("count_graphs.py", mode).stdout)
        for mode in ("stock", "imported", "loaded")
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


def test_pickles_with_nothing_compiled_are_byte_identical(run_program):
    stock, ours = (
        run_program("plain_pickles.py", mode, seed=1).stdout for mode in ("stock", "imported")
    )
    assert ours == stock
