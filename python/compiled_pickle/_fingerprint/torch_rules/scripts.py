"""What counts in TorchScript's modules and functions, whose state lives in C++."""

import re
from types import MethodType
from typing import Any

from ..._torch.names import HOOK_TABLES
from ..patched import holds_users_code, users_code_in
from ..rules import Method, Rule, Rules, state


def _script_code(scripted: Any) -> str:
    """Return the inlined graph as text, without source lines, and with its names renumbered."""
    graph = scripted.inlined_graph
    text = re.sub(r"___torch_mangle_\d+\.| # [^\n]*|, scope: [^\n]*", "", str(graph))
    names: dict[str, str] = {}
    return re.sub(r"%[\w.]+", lambda name: names.setdefault(name[0], f"%{len(names)}"), text)


def _script_constants(block: Any) -> list[Any]:
    """Return the constants, which the graph's text shortens. A frozen module's weights are such."""
    found = []
    for node in block.nodes():
        is_constant = node.kind() == "prim::Constant" and node.hasAttributes()
        if is_constant and "Function" not in node.output().type().kind():
            found.append(node.output().toIValue())
        for inner in node.blocks():
            found += _script_constants(inner)
    return found


def _script_state(scripted: Any) -> tuple[str, tuple[Any, ...]]:
    return _script_code(scripted), tuple(_script_constants(scripted.inlined_graph))


def _script_module_attributes(module: Any) -> dict[str, Any]:
    import torch

    module = vars(module).get("_actual_script_module", module)  # a traced module holds the real one
    native = module._c
    layout = torch._C.ConcreteModuleType.from_jit_type(native._type())
    found = {name: native.getattr(name) for name in layout.get_attributes()}
    for name in native._method_names():
        found[f"{name}()"] = _script_state(native._get_method(name))
    hooks = {name: table for name, table in vars(module).items() if name in HOOK_TABLES}
    return {**found, **hooks, "_modules": dict(module._modules.items())}


def _python_calls(scripted: Any, walk: object) -> dict[str, Any]:
    """Return the functions that `torch.jit.ignore` left in Python, which the graph only names."""
    graph = scripted.inlined_graph  # its nodes are valid only while it is held
    called = [node.pyobj() for node in graph.findAllNodes("prim::PythonOp", True)]
    functions = tuple(function for each in called for function in users_code_in(each))
    return {"ignored": functions} if functions else {}


def _python_methods(module: Any, walk: object) -> dict[str, Any]:
    module = vars(module).get("_actual_script_module", module)
    found = {name: each.__func__ for name, each in vars(module).items() if type(each) is MethodType}
    found = {name: function for name, function in found.items() if holds_users_code(function)}
    for name in module._c._method_names():
        if calls := _python_calls(module._c._get_method(name), walk):
            found[f"ignored by {name}"] = calls["ignored"]
    return found


def _script_module_rule(cls: type) -> Rule:
    import torch

    return Rule(
        Method.MODULE,
        _script_module_attributes,
        counts_as=torch.jit.ScriptModule,
        extra=_python_methods,
    )


def _wrapped_script_module(native: Any) -> Any:
    from torch.jit._recursive import wrap_cpp_module

    return wrap_cpp_module(native)


def _script_object_state(native: Any) -> Any:
    return native._type().qualified_name(), native.__getstate__()


RULES: Rules = {
    "torch.jit._script.ScriptModule": _script_module_rule,
    "torch:ScriptFunction": state(_script_state, extra=_python_calls),
    "torch:ScriptMethod": state(lambda method: (_script_state(method), method.owner)),
    "torch._C.ScriptModule": state(_wrapped_script_module),
    "torch:ScriptObject": state(_script_object_state),
}
