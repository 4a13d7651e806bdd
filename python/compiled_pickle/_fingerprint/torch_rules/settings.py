"""What torch holds for the whole process that changes the results of a model."""

import sys
from typing import Any

MODULE_HOME = "torch.nn.modules.module"

#: Each table of global hooks that run in a call, with the tables that hold its flags.
_GLOBAL_HOOKS = {
    "_global_forward_pre_hooks": (),
    "_global_forward_hooks": (
        "_global_forward_hooks_with_kwargs",  # 2.6 and later
        "_global_forward_hooks_always_called",  # 2.1 and later
    ),
    "_global_backward_pre_hooks": (),
    "_global_backward_hooks": (),
}


def global_hooks() -> dict[str, Any]:
    """Return the hooks of `register_module_forward_hook` and its kin, in order and without ids."""
    tables = vars(sys.modules[MODULE_HOME])
    return {
        f"{MODULE_HOME}.{table}": tuple(
            (hook, *(flag for flag in flags if key in tables.get(flag, ())))
            for key, hook in tables[table].items()
        )
        for table, flags in _GLOBAL_HOOKS.items()
        if tables.get(table)
    }


def registered_backend(name: object) -> dict[str, Any]:
    """Return the function that a backend's name stands for, unless it is torch's own."""
    registry = sys.modules.get("torch._dynamo.backends.registry")
    if registry is None or not isinstance(name, str):
        return {}
    known = getattr(registry, "_COMPILER_FNS", None) or registry._BACKENDS  # the latter on 2.0
    backend = known.get(name)
    if backend is None or _is_built_in(backend):
        return {}
    return {f"torch.compiler.backends[{name!r}]": backend}


def _is_built_in(backend: Any) -> bool:
    """Whether a backend, which may be a partial or an object, holds none of the user's code."""
    from ..patched import holds_users_code

    arguments = getattr(backend, "kwargs", None)
    parts = [backend, *(arguments.values() if isinstance(arguments, dict) else ())]
    return not any(map(holds_users_code, parts))
