"""Generates edits to a program's source, and to a model and its libraries while they are loaded."""

import ast
import contextlib
import copy
import dataclasses
import functools
import sys
from types import FunctionType

import torch
from torch import nn

_IMMUTABLE_TYPE = 1 << 8
_OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult}


def source_edits(source):
    """Yield a description and the source, for each number, truth value and operator changed."""
    for index, found in enumerate(ast.walk(ast.parse(source))):
        is_number = isinstance(found, ast.Constant) and type(found.value) in (int, float, bool)
        if is_number or (isinstance(found, ast.BinOp) and type(found.op) in _OPERATORS):
            tree = ast.parse(source)
            node = list(ast.walk(tree))[index]
            if is_number:
                node.value = changed(node.value)
            else:
                node.op = _OPERATORS[type(node.op)]()
            yield f"line {found.lineno}: {ast.unparse(found)}", ast.unparse(tree)


def changed(value):
    return not value if type(value) is bool else value + 1 if type(value) is int else value * 0.5


@contextlib.contextmanager
def assigned(owner, name, value):
    """Unlike monkeypatch, this can go around a module's __setattr__."""
    namespace = owner if isinstance(owner, dict) else vars(owner)
    earlier = [namespace[name]] if name in namespace else []
    is_class = isinstance(owner, type)
    assign = functools.partial(type.__setattr__, owner) if is_class else namespace.__setitem__
    assign(name, value)
    try:
        yield
    finally:
        if earlier:
            assign(name, *earlier)
        elif is_class:
            delattr(owner, name)
        else:
            del namespace[name]


def _skewed(value):
    if isinstance(value, torch.Tensor):
        return value * 1.5 + 0.25 if value.is_floating_point() else value
    if type(value) is tuple:
        return tuple(map(_skewed, value))
    return changed(value) if type(value) is float else value


def skewing(function):
    @functools.wraps(function)
    def patched(*args, **kwargs):
        return _skewed(function(*args, **kwargs))

    return patched


def functions_run(call):
    """Return the code of every Python function that the call runs, with its globals."""
    seen = {}

    def note(frame, event, _):
        if event == "call":
            seen[frame.f_code] = frame.f_globals

    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return seen


def patches(call):
    """Yield a patch of each function that the call runs, in each module or class that holds it."""
    seen = functions_run(call)
    scopes = {id(scope): scope for scope in seen.values() if scope is not globals()}.values()
    classes = {v: None for scope in scopes for v in scope.values() if issubclass(type(v), type)}
    for owner in (*scopes, *(each for each in classes if not each.__flags__ & _IMMUTABLE_TYPE)):
        for name, value in list((owner if isinstance(owner, dict) else vars(owner)).items()):
            if type(value) is FunctionType and value.__code__ in seen:
                title = owner["__name__"] if isinstance(owner, dict) else owner.__name__
                yield f"patch {title}.{name}", assigned(owner, name, skewing(value))


@contextlib.contextmanager
def _hooked(register, hook):
    with register(hook):
        yield


def model_edits(model):
    """Yield a change to each setting, child, method and hook of each module."""
    for path, module in model.named_modules():
        for owner in filter(None, (module, vars(module).get("config"))):
            for name, value in list(vars(owner).items()):
                if type(value) in (int, float, bool):
                    yield f"set {path}.{name}", assigned(owner, name, changed(value))
        for name, child in module.named_children():
            yield f"replace {path}.{name}", assigned(module._modules, name, nn.Identity())
            twin = copy.deepcopy(child)
            for weight in twin.parameters():
                weight.detach().mul_(0.5)
            yield f"reweigh {path}.{name}", assigned(module._modules, name, twin)
        yield f"wrap {path}.forward", assigned(module, "forward", skewing(module.forward))
        yield f"hook {path}", _hooked(module.register_forward_hook, lambda m, i, o: _skewed(o))
        yield f"pre-hook {path}", _hooked(module.register_forward_pre_hook, lambda m, i: _skewed(i))
    everywhere = nn.modules.module.register_module_forward_hook
    is_linear = lambda m, i, o: _skewed(o) if isinstance(m, nn.Linear) else o
    yield "hook every module", _hooked(everywhere, is_linear)


def leaves(value):
    """Return the tensors and plain values in a model's output, and the names of its containers."""
    if value is None or isinstance(value, torch.Tensor | int | float | str | torch.dtype):
        return [value]
    if isinstance(value, dict):
        members = [each for item in sorted(value.items()) for each in item]
    elif isinstance(value, list | tuple):
        members = value
    elif dataclasses.is_dataclass(value):
        members = [v for k, v in vars(value).items() if k != "is_compiled"]
    else:
        members = [vars(value)] if hasattr(value, "__dict__") else []
    return [type(value).__name__, *(leaf for member in members for leaf in leaves(member))]


def outcome(call):
    """Return what the call returns, or the name of the error that it raises."""
    torch.manual_seed(0)
    try:
        return call()
    except Exception as error:
        return type(error).__name__


def is_same(found, expected):
    found, expected = leaves(found), leaves(expected)
    return len(found) == len(expected) and all(map(_is_same_leaf, found, expected))


def _is_same_leaf(found, expected):
    if not (isinstance(found, torch.Tensor) and isinstance(expected, torch.Tensor)):
        return type(found) is type(expected) and found == expected
    kind = lambda tensor: (tensor.dtype, tensor.shape, tensor.requires_grad)
    return kind(found) == kind(expected) and torch.allclose(found, expected, 1e-4, 1e-4, True)
