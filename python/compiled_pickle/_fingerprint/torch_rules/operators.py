"""What counts in operators: the name, and the user's code that is registered under it."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from ..rules import Rules, state

NAMESPACES = "torch.ops"

#: By an operator's qualified name, its kernels by overload and dispatch key. The dispatcher keeps
#: them in C++, and does not give them back.
_kernels: dict[str, dict[str, Any]] = {}


def note_kernel(impl: Callable[..., Any], library: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Wrap `torch.library.Library.impl`, and remember each kernel that holds the user's code."""
    from ..patched import holds_users_code

    result = impl(library, *args, **kwargs)
    given = dict(zip(("op_name", "fn", "dispatch_key"), args, strict=False)) | kwargs
    if library.ns != "aten" or not str(getattr(given["fn"], "__module__", "")).startswith("torch."):
        operator = given["op_name"]
        name = operator if isinstance(operator, str) else operator.name()
        name, _, overload = name.rpartition("::")[2].partition(".")
        if holds_users_code(given["fn"]):
            key = f"{overload or 'default'} {given.get('dispatch_key') or library.dispatch_key}"
            _kernels.setdefault(f"{library.ns}::{name}", {})[key] = given["fn"]
    return result


def _custom_ops() -> dict[str, Any]:
    return getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", {})  # 2.4 and later


def _code_of(qualname: str) -> dict[str, Any]:
    if qualname in _custom_ops():
        return {"definition": _custom_ops()[qualname]}
    return {"kernels": dict(sorted(_kernels[qualname].items()))} if qualname in _kernels else {}


def named_by(names: Iterable[str]) -> dict[str, Any]:
    """Return the code of the user's operators whose namespace and name are both in `names`."""
    known = set(names)
    return {
        f"{NAMESPACES}.{qualname.replace('::', '.')}": _code_of(qualname)
        for qualname in [*_custom_ops(), *_kernels]
        if known.issuperset(qualname.split("::")) and not _is_built_in(qualname)
    }


def _is_built_in(qualname: str) -> bool:
    definition = _custom_ops().get(qualname)
    return definition is not None and str(definition._init_fn.__module__).startswith("torch.")


def code_in_graph(path: str) -> dict[str, Any]:
    """Return the user's code for the operator `namespace.name` or `namespace.name.overload`."""
    qualname = "::".join(path.split(".")[:2])
    return {} if _is_built_in(qualname) else _code_of(qualname)


def _later_registrations(operator: Any, walk: object) -> dict[str, Any]:
    """Return what was registered for a `custom_op` after its definition."""
    from ..patched import wrapped_by

    # Each kernel is inside a wrapper that keeps Dynamo out of it.
    def is_initial(kernel: Any, depth: int = 4) -> bool:
        parts = wrapped_by(kernel) if depth else ()
        return kernel is operator._init_fn or any(is_initial(part, depth - 1) for part in parts)

    kernels = {str(k): v for k, v in operator._backend_fns.items() if not is_initial(v)}
    found = {
        "kernels": dict(sorted(kernels.items())),
        "disabled": sorted(getattr(operator, "_disabled_kernel", ())),
        "dispatch": list(getattr(operator, "_torch_dispatch_fns", {}).items()),
        "vmap": getattr(operator, "_vmap_fn", None),
        "autocast": {
            d: t for d in ("cpu", "cuda") if (t := getattr(operator, f"_autocast_{d}_dtype", None))
        },
    }
    return {name: value for name, value in found.items() if value}


_OVERLOAD = state(str, is_value=True, extra=lambda operator, walk: code_in_graph(str(operator)))

RULES: Rules = {
    "torch._ops.OpOverload": _OVERLOAD,
    "torch._ops.OpOverloadPacket": _OVERLOAD,
    "torch._ops.HigherOrderOperator": state(lambda operator: operator.name(), is_value=True),
    "torch._library.custom_ops.CustomOpDef": state(
        lambda op: (op._qualname, op._schema, op._init_fn, op._backward_fn, op._setup_context_fn),
        extra=_later_registrations,
    ),
}
