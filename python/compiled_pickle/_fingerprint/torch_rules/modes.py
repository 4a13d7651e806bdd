"""Train or eval mode, where it can change no result.

Some libraries switch a model to eval mode whenever they use it. That must not change its
fingerprint, unless a layer behaves differently for it.
"""

import functools
import sys
from typing import Any

from ..._torch import ambient
from ..._torch.names import CHILDREN
from ..._torch.parts import is_module
from ..bytecode import decorator_chain, nested_codes
from .settings import MODULE_HOME


@functools.lru_cache(maxsize=1024)
def _code_reads_mode(code: Any) -> bool:
    return any("training" in (*each.co_names, *each.co_consts) for each in nested_codes(code))


def _reads_mode(cls: type) -> bool:
    bases = (base for base in cls.__mro__ if base.__module__ != MODULE_HOME)
    members = (member for base in bases for member in vars(base).values())
    methods = (each.fget if isinstance(each, property) else each for each in members)
    return any(_code_reads_mode(f.__code__) for method in methods for f in decorator_chain(method))


def as_if_in_eval(root: Any, walk: Any) -> None:
    """Make the walk count each layer under `root` as in eval mode, if its code never asks."""
    seen, pending = {id(root)}, [root]
    reads_mode: Any = functools.cache(_reads_mode)
    for module in pending:
        is_hooked = any(map(vars(module).get, ("forward", "_forward_hooks", "_forward_pre_hooks")))
        if not is_hooked and not reads_mode(type(module)):
            walk.override(module, training=False)
        children = vars(module).get(CHILDREN)
        for child in children.values() if isinstance(children, dict) else ():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                pending.append(child)


def is_weight(value: Any) -> bool:
    """Whether it is a parameter, or another tensor that needs a gradient."""
    torch, kind = sys.modules.get("torch"), type(value)
    if torch is None or not issubclass(kind, torch.Tensor):
        return False
    return issubclass(kind, torch.nn.Parameter) or bool(value.requires_grad)


def has_few_digits(objects: list[Any]) -> bool:
    """Whether a model among these, autocast or a GPU's TF32 may compute with ten bits or fewer."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    is_narrow = any(is_weight(each) and each.element_size() < 4 for each in objects)
    return is_narrow or torch.cuda.is_initialized() or "torch.autocast" in ambient.modes()


def is_trained(value: Any) -> bool:
    """Whether it is a sign of training: a weight with a gradient, or an optimizer."""
    if is_weight(value):
        return value.is_leaf and value.grad is not None
    return "torch" in sys.modules and issubclass(type(value), sys.modules["torch"].optim.Optimizer)


def keeps_statistics(value: Any) -> bool:
    """Whether it is a layer that gathers statistics from its inputs."""
    own = vars(value) if is_module(value) else {}
    return bool(own.get("training") and own.get("track_running_stats"))


def draws_at_random(value: Any) -> bool:
    """Whether it is a dropout layer in training mode."""
    is_dropout = any("Dropout" in base.__name__ for base in type(value).__mro__)
    return is_dropout and is_module(value) and bool(value.training and getattr(value, "p", 1))
