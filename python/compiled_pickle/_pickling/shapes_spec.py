"""Pickles the `shapes_spec` argument of torch.compile 2.13, which later became `dynamic_shapes`.

Its variables belong to a shape environment that cannot be pickled, so they are created anew.
Stored pickles name `load_expression`.
"""

import functools
import io
import pickle
import sys
from collections.abc import Container
from typing import Any

NAMES = ("shapes_spec", "dynamic_shapes")
_MODULE = "torch.fx.experimental.dynamic_spec"


class _SpecPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, variables: dict[Any, Any]) -> None:
        super().__init__(file, protocol=4)
        self._variables = variables  # by symbol

    def reducer_override(self, value: Any) -> Any:
        import torch

        if isinstance(value, sys.modules[_MODULE].IntVar):
            self._variables[value.sympy_sym] = value
            limits = {name: getattr(value, name) for name in ("min", "max", "optimization_hint")}
            create: Any = type(value)
            return functools.partial(create, value.name, **limits), ()
        if isinstance(value, torch.SymInt | torch.SymBool):
            expression = value.node.expr
            used = [pair for pair in self._variables.items() if expression.has(pair[0])]
            return load_expression, (expression, used, isinstance(value, torch.SymBool))
        return NotImplemented


def load_expression(expression: Any, variables: list[tuple[Any, Any]], is_bool: bool) -> Any:
    """Return a size or an assumption over the new variables, which have new symbols."""
    import torch
    from torch.fx.experimental import dynamic_spec, sym_node

    renamed = expression.xreplace({symbol: new.sympy_sym for symbol, new in variables})
    environment = dynamic_spec._get_spec_shape_env()
    node = sym_node.SymNode(renamed, environment, bool if is_bool else int, sym_node._NO_HINT)
    return torch.SymBool(node) if is_bool else torch.SymInt(node)


class _StoredSpec:
    def __init__(self, spec: Any) -> None:
        self._spec = spec

    def __repr__(self) -> str:
        return repr(self._spec)

    def __reduce__(self) -> tuple[Any, ...]:
        variables: dict[Any, Any] = {}
        # An expression may come before its variables, which the first pass finds.
        for _ in range(2):
            _SpecPickler(file := io.BytesIO(), variables).dump(self._spec)
        return pickle.loads, (file.getvalue(),)


def made_picklable(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments, with any spec in a form that unpickles as an equal spec."""
    if _MODULE not in sys.modules:
        return arguments
    return {k: _StoredSpec(value) if k in NAMES else value for k, value in arguments.items()}


def renamed(arguments: dict[str, Any], known: Container[str]) -> dict[str, Any]:
    """Return the arguments, with any spec under the name that this torch knows."""
    name = next((each for each in NAMES if each in known), None)
    return {name if name and k in NAMES else k: value for k, value in arguments.items()}


def without_attached(arguments: dict[str, Any], original: Any) -> dict[str, Any]:
    """Drop any spec if `@dynamic_spec` has given the original one, as torch refuses to have
    both."""
    attached = getattr(sys.modules.get(_MODULE), "_resolve_dynamic_shapes", None)
    if attached is None or attached(original, None) is None:
        return arguments
    return {name: value for name, value in arguments.items() if name not in NAMES}
