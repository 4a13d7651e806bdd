"""What counts in modules, optimizers and torch's other stateful objects."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from ... import _core
from ..._attributes import attributes_of, restore
from ..._torch.names import HOOK_TABLES, IN_PLACE, LIGHTNING_MARK, MEMBER_TABLES
from ..rules import IGNORE, Method, Rule, Rules

#: Hooks from these modules change no result, and come and go with use. `libraries/` adds more.
passive_hook_modules = {"torch.export._unlift", "compiled_pickle._pickling.export"}

ROLES = {
    **dict.fromkeys(MEMBER_TABLES, _core.ROLE_MEMBERS),
    **dict.fromkeys(HOOK_TABLES, _core.ROLE_HOOKS),
    **{flags: _core.ROLE_IGNORED for tables in HOOK_TABLES.values() for flags in tables},
    "_is_torch_compile": _core.ROLE_IGNORED,
    LIGHTNING_MARK: _core.ROLE_IGNORED,
    "_non_persistent_buffers_set": _core.ROLE_OPTIONAL,
    "_is_full_backward_hook": _core.ROLE_OPTIONAL,
}


def _recomputed_attribute(hook: Any) -> str | None:
    """Return the name of the tensor that a weight_norm, spectral_norm or prune hook recomputes."""
    if any(base.__module__.startswith("torch.nn.utils.") for base in type(hook).__mro__):
        return getattr(hook, "name", None) or getattr(hook, "_tensor_name", None)
    return None


def with_plain_hooks(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes with each table of hooks as a tuple, without the handles' ids."""
    plain = dict(attributes)
    for table, flag_tables in HOOK_TABLES.items():
        hooks = []
        for key, hook in attributes.get(table, {}).items():
            if getattr(hook, "__module__", None) not in passive_hook_modules:
                flags = tuple(name for name in flag_tables if key in attributes.get(name, ()))
                hooks.append((hook, *flags) if flags else hook)
                plain.pop(_recomputed_attribute(hook) or "", None)
        plain[table] = tuple(hooks)
    return plain


def _method_outside_torch(cls: type, *names: str) -> Callable[..., Any] | None:
    for base in cls.__mro__[:-1]:
        for method in map(vars(base).get, names):
            if isinstance(method, FunctionType) and not method.__module__.startswith("torch."):
                return method
    return None


def standard_attributes(module: Any) -> dict[str, Any]:
    """Return the members, hooks and mode that every module has."""
    return {k: v for k, v in vars(module).items() if k in ROLES or k in (IN_PLACE, "training")}


def _with_own_state(get_state: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    """Return a reader that uses a module's `__getstate__`, but always keeps weights and
    children."""

    def attributes(module: Any) -> dict[str, Any]:
        before = dict(vars(module))
        try:
            own = get_state(module)
            own = dict(own) if isinstance(own, dict) else {"state": own}
        finally:
            restore(vars(module), before)
        return own | standard_attributes(module)

    return attributes


def _module_rule(cls: type) -> Rule:
    counts_as = cls
    # Parametrizing gives a module a class of its own, which refers to the first module to have it.
    if getattr(vars(cls).get("__getstate__"), "__module__", "") == "torch.nn.utils.parametrize":
        counts_as = cls.__base__ or cls
    if _method_outside_torch(cls, "__reduce__", "__reduce_ex__"):
        return Rule(Method.REDUCE, is_value=False)
    function = None
    if get_state := _method_outside_torch(cls, "__getstate__"):
        function = _with_own_state(get_state)
    elif any(vars(base).get("__slots__") for base in cls.__mro__):
        function = attributes_of
    return Rule(Method.MODULE, function, counts_as=counts_as, is_value=False)


def _optimizer_attributes(optimizer: Any) -> dict[str, Any]:
    """Return an optimizer's attributes, with its state in the order of its parameters. Torch's own
    dict is in the order of use, and gains an entry whenever it is read."""
    found = dict(vars(optimizer))
    groups = optimizer.param_groups
    found["state"] = [optimizer.state.get(p) or None for group in groups for p in group["params"]]
    # Loading a pickle appends the defaults that are missing.
    found["defaults"] = dict(sorted(optimizer.defaults.items()))
    found["defaults"].setdefault("differentiable", False)
    if getattr(found.get("step"), "__module__", "").startswith("torch."):  # a scheduler's counter
        del found["step"]
    return found


RULES: Rules = {
    "torch.nn.modules.module.Module": _module_rule,
    "torch.nn.modules.rnn.RNNBase": Rule(ignored=["_flat_weights", "_flat_weight_refs"]),
    "torch.utils.hooks.RemovableHandle": IGNORE,
    "torch.optim.optimizer.Optimizer": Rule(
        Method.MODULE,
        _optimizer_attributes,
        ["_zero_grad_profile_name", "_warned_capturable_if_run_uncaptured", "_opt_called"],
    ),
    # A context manager used as a decorator remembers the state that it last replaced.
    "torch.amp.autocast_mode.autocast": Rule(
        ignored=["prev", "prev_fastdtype", "prev_cache_enabled"]
    ),
    "torch.utils._contextlib._DecoratorContextManager": Rule(
        ignored=["prev", "_inference_mode_context", "_inference_mode_raii_guard"]
    ),
}
