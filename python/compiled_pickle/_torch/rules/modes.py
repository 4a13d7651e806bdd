"""Train or eval mode, where it can change no result.

Some libraries switch a model to eval mode whenever they use it. That must not change its
fingerprint, unless a layer behaves differently for it.
"""

import functools
from types import FunctionType
from typing import Any

from ..._fingerprint.bytecode import nested_codes
from ..names import CHILDREN
from .settings import MODULE_HOME


@functools.lru_cache(maxsize=1024)
def _code_reads_mode(code: Any) -> bool:
    return any("training" in (*each.co_names, *each.co_consts) for each in nested_codes(code))


def _functions(member: Any) -> list[FunctionType]:
    found = []
    member = getattr(member, "fget", None) if isinstance(member, property) else member
    while type(member) is FunctionType:
        found.append(member)
        member = vars(member).get("__wrapped__")
    return found


def _reads_mode(module: Any) -> bool:
    own = vars(module)
    if own.get("_forward_hooks") or own.get("_forward_pre_hooks") or "forward" in own:
        return True
    classes = [base for base in type(module).__mro__ if base.__module__ != MODULE_HOME]
    functions = (
        f for base in classes for member in vars(base).values() for f in _functions(member)
    )
    return any(_code_reads_mode(function.__code__) for function in functions)


def as_if_in_eval(root: Any, walk: Any) -> None:
    """Make the walk count each layer under `root` as in eval mode, if its code never asks."""
    seen, pending = {id(root)}, [root]
    for module in pending:
        if vars(module).get("training") and not _reads_mode(module):
            walk.override(module, training=False)
        children = vars(module).get(CHILDREN)
        for child in children.values() if isinstance(children, dict) else ():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                pending.append(child)
