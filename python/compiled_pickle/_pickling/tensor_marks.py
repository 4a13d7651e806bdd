"""Keeps the attributes that Dynamo sets on a tensor out of its pickle, and keeps the user's.

Dynamo calls `mark_static_address` on every weight that it meets. Without this, the pickle of a
model would change when the model first runs, and so would any cache key that is made from it.
"""

from collections.abc import Callable
from typing import Any

import torch

_STATIC_ADDRESS = "_dynamo_static_input_type"  # 2.1 and later
_PROPAGATED = "_dynamo_propagated_dynamic_indices"  # which only torch sets, 2.13 and later

#: Our own copies of torch's strings. A mark that Dynamo set is swapped for one, and is then known
#: by identity. So the tensor needs no attribute of ours, and a later call by the user undoes it.
_SET_BY_DYNAMO = {text: "".join(text) for text in ("guarded", "unguarded")}


def _is_set_by_dynamo(name: object, value: object) -> bool:
    if name == _STATIC_ADDRESS:
        return type(value) is str and _SET_BY_DYNAMO.get(value) is value
    return name == _PROPAGATED


def mark_static_address(mark: Callable[..., Any], /, t: Any, *args: Any, **kwargs: Any) -> Any:
    attributes = getattr(t, "__dict__", {})
    earlier = attributes.get(_STATIC_ADDRESS)
    result = mark(t, *args, **kwargs)
    is_users = earlier is not None and not _is_set_by_dynamo(_STATIC_ADDRESS, earlier)
    is_compiling = torch._guards.TracingContext.try_get() is not None
    if is_compiling and not is_users and attributes.get(_STATIC_ADDRESS) in _SET_BY_DYNAMO:
        attributes[_STATIC_ADDRESS] = _SET_BY_DYNAMO[attributes[_STATIC_ADDRESS]]
    return result


def state_without_marks(get_state: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Filter the result of `get_state`, which is what a tensor's pickle holds besides its
    values."""
    state = get_state(*args, **kwargs)
    if type(state) is dict and (_STATIC_ADDRESS in state or _PROPAGATED in state):
        return {name: value for name, value in state.items() if not _is_set_by_dynamo(name, value)}
    return state
