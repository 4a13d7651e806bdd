"""Runs a graph eagerly, where it has no loaded kernels and the host has no compiler."""

import contextlib
import functools
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .notes import Graph


def has_compiler() -> bool:
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch._inductor.exc import InvalidCxxCompiler

    try:
        get_cpp_compiler()
    except (InvalidCxxCompiler, OSError):
        return False
    return True


def is_for_want_of_compiler(error: BaseException | None) -> bool:
    from torch._inductor.exc import InvalidCxxCompiler

    while error is not None and not isinstance(error, InvalidCxxCompiler):
        error = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__
    return error is not None


@contextlib.contextmanager
def quiet_about_compiler() -> Iterator[None]:
    """Drop what Inductor logs while it handles the error that there is no compiler."""

    def has_other_cause(record: logging.LogRecord) -> bool:
        return not is_for_want_of_compiler(sys.exc_info()[1])

    logger = logging.getLogger("torch._inductor.scheduler")  # "Error in codegen", 2.13 and later
    logger.addFilter(has_other_cause)
    try:
        yield
    finally:
        logger.removeFilter(has_other_cause)


def input_shapes(module: Any) -> dict[str, Any]:
    """Return the symbolic shape of each tensor that Dynamo's graph takes, by its source's name."""
    inputs = (node.meta for node in module.graph.nodes if node.op == "placeholder")
    return {
        meta["grapharg"].source.name: meta["example_value"].shape
        for meta in inputs
        if "grapharg" in meta and hasattr(meta.get("example_value"), "shape")
    }


def leave_to(loaded: Iterable[Graph], shapes: dict[str, Any]) -> None:
    """Keep a graph with dynamic sizes from taking the calls that loaded ones were built for.

    Dynamo tries its latest graph first. To ask for the truth of a symbolic value adds a guard.
    """
    import torch

    for graph in loaded:
        matches = []
        for name, shape in shapes.items():
            sizes = getattr(graph.sizes.get(name), "size", None)
            if isinstance(sizes, tuple) and len(sizes) == len(shape):
                pairs = zip(shape, sizes, strict=True)
                matches += [found == size for found, size in pairs if type(size) is int]
        symbolic = [each for each in matches if isinstance(each, torch.SymBool)]
        if symbolic and all(each is not False for each in matches):
            bool(functools.reduce(torch.SymBool.__and__, symbolic))


def copy_of(module: Any) -> Callable[[], Any]:
    """Copy a graph before Inductor rewrites it. Return a function that makes a module of the copy,
    which is slow and seldom needed."""
    import torch

    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    return lambda: torch.fx.GraphModule(module, graph)
