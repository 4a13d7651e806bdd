"""Shows a library a model without its wrappers, and leaves the model as it is."""

from collections.abc import Iterator
from typing import Any

from .._torch.names import CHILDREN, ORIGINAL
from .._torch.parts import is_module
from .._torch.state_dicts import children_of, is_wrapper


def peeled(module: Any) -> Any:
    """Return what is under the wrappers directly around a module."""
    while is_wrapper(module):
        module = vars(module)[CHILDREN][ORIGINAL]
    return module


def has_wrapper(model: Any) -> bool:
    return is_module(model) and any(map(is_wrapper, model.modules()))


def _view(module: Any, like: Any, made: dict[int, Any]) -> Any:
    if not is_wrapper(like):
        module = peeled(module)
    if id(module) in made:
        return made[id(module)]
    made[id(module)] = module
    others = children_of(like) if is_module(like) else {}
    before = children_of(module)
    after = {name: _view(child, others.get(name), made) for name, child in before.items()}
    if any(after[name] is not child for name, child in before.items()):
        view = made[id(module)] = object.__new__(type(module))
        vars(view).update(vars(module))
        vars(view)[CHILDREN] = vars(module)[CHILDREN].copy()
        vars(view)[CHILDREN].update(after)
        if not is_wrapper(view):  # Accelerate's compile_regions keeps the uncompiled model there
            vars(view).pop(ORIGINAL, None)
    return made[id(module)]


def without_wrappers(model: Any, *, like: Any = None) -> Any:
    """Return a model with the plain names and the same weights. It is for reading and writing
    those, and not for calling. Only the modules that lead to a wrapper are copied, shallowly.

    Args:
        like: A model whose wrappers show which ones are to stay.
    """
    return _view(model, like, {})


def copies_in(view: Any, model: Any) -> Iterator[Any]:
    """Yield the modules of a view whose attributes can be set without changing the model."""
    shared = set(map(id, model.modules()))
    return (module for module in view.modules() if id(module) not in shared)
