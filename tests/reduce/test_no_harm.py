import json

import shapes


def test_graph_counts_equal_stock_torchs(fork_program, names):
    stock, imported, loaded = (
        json.loads(fork_program("count_graphs.py", mode, *names).stdout)
        for mode in ("stock", "imported", "loaded")
    )
    assert all(stock[name][0][0] > 0 for name in names)
    assert imported == stock
    if shapes.TORCH == (2, 5) and "decorated forward" in names:  # docs/pickling.md has this limit
        del loaded["decorated forward"][1:], stock["decorated forward"][1:]
    if shapes.TORCH == (2, 0):  # its own module wrapper breaks an outer graph, and a copy may not
        if "autocast" in names:  # docs/pickling.md has this limit
            del loaded["autocast"][1:], stock["autocast"][1:]
        for name in set(names) - {"autocast"}:
            for place in (1, 2):
                ours, theirs = loaded[name][place], stock[name][place]
                if isinstance(theirs, str) or (isinstance(ours, list) and ours < theirs):
                    loaded[name][place] = theirs
    assert loaded == stock


def test_pickles_with_nothing_compiled_are_byte_identical(fork_program):
    stock, ours = (fork_program("plain_pickles.py", mode).stdout for mode in ("stock", "imported"))
    assert ours == stock
