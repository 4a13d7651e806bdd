"""Reads a skorch net by its attributes. Its own state is a pickle that holds tensors' addresses."""

import sys
from typing import Any

from ..._torch.parts import is_module
from ..rules import Method, Rule, Rules
from ..torch_rules.modes import as_if_in_eval


def is_net(value: object) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("skorch.net"), "NeuralNet", ()))


def _in_eval(net: Any, walk: Any) -> dict[str, Any]:
    """Count a net's modules as in eval mode, since the net sets their mode before each step."""
    for module in filter(is_module, vars(net).values()):
        as_if_in_eval(module, walk)
    return {}


def _untimed(history: Any) -> list[Any]:
    return [{name: value for name, value in epoch.items() if name != "dur"} for epoch in history]


RULES: Rules = {
    "skorch.net.NeuralNet": Rule(Method.ATTRIBUTES, extra=_in_eval),
    "skorch.history.History": Rule(Method.STATE, _untimed),
    "skorch:EpochTimer": Rule(ignored=["epoch_start_time_"]),
}
