"""Runs shapes in a pool. The arguments name its library, its start method and the shapes."""

import importlib
import sys

import compiled_pickle  # noqa: F401
import shapes

if __name__ == "__main__":
    library, method, *names = sys.argv[1:]
    by_value = library == "multiprocess"
    names = [name for name in names if by_value or name not in shapes.BY_VALUE_ONLY]
    values = [shapes.build(name) for name in names]
    with importlib.import_module(library).get_context(method).Pool(1) as pool:
        assert pool.map(shapes.observe, values) == list(map(shapes.observe, values))
