"""Patches for cloudpickle, whose own `reducer_override` hides the one on pickle's Pickler."""

import sys
from collections.abc import Callable
from typing import Any

from .._patching import Target
from .._torch.names import without_copied_marks
from . import picklers


def reducer_override(target: Target) -> Any:
    module = sys.modules[target.owner.__module__]
    return picklers.reducer_override(target, vars(module)["_should_pickle_by_reference"])


def reduce_without_marks(reduce: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    create, arguments, (attributes, slots), *rest = reduce(*args, **kwargs)
    return create, arguments, (without_copied_marks(attributes), slots), *rest
