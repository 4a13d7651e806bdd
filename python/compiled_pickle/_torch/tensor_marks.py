"""Keeps what Dynamo notes on a tensor out of its pickle."""

import functools
from typing import Any

import torch

from .names import TENSOR_MARKS


def install() -> None:
    get_state = torch._utils._get_obj_state  # what a tensor's pickle holds besides its values

    @functools.wraps(get_state)
    def get_state_without_marks(tensor: Any) -> Any:
        state = get_state(tensor)
        if type(state) is dict and not TENSOR_MARKS.isdisjoint(state):
            return {name: value for name, value in state.items() if name not in TENSOR_MARKS}
        return state

    torch._utils._get_obj_state = get_state_without_marks
