"""in_place(), which first plans every replacement and only then changes the model."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, NamedTuple

from .. import _core
from .._core import Record
from .._torch import parts
from .._torch.names import CHILDREN, IN_PLACE, MEMBER_TABLES, ORIGINAL
from .._torch.state_dicts import children_of, is_wrapper
from . import compiled_methods as compiling
from . import forward_calls, module_hooks, parallel

_ABSENT = object()


class Use(NamedTuple):
    """One place where a module appears in the model."""

    path: str
    parent: Any  # None for the model itself
    name: str
    wrappers: list[Any]  # those around it there, outermost first
    is_inside_compiled: bool
    is_called_by_forward: bool


@dataclasses.dataclass
class Replacement:
    original: Any
    uses: list[Use] = dataclasses.field(default_factory=list)
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)  # that the original gets
    compile_hook: Callable[[Any], Any] | None = None  # for the original's own hooks

    @property
    def wrappers(self) -> list[Any]:
        return list({id(each): each for use in self.uses for each in use.wrappers}.values())


@contextlib.contextmanager
def _errors_naming(path: str, module: Any) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(
            f"cannot compile {path or 'the model'} ({type(module).__name__}) in place: {error}. "
            "Nothing was changed"
        ) from None


def _record(wrapper: Any) -> Record:
    found = _core.recognise(wrapper)
    if found is None:
        raise ValueError(
            "its wrapper was not made by torch.compile, or has been given another class. "
            "Call in_place before fully_shard and the like"
        )
    return found[0]


def _peel(module: Any) -> tuple[list[Any], Any]:
    """Return the wrappers directly around a module, outermost first, and that module."""
    wrappers = []
    if not parts.is_module(module):  # torch.compile makes a function of a wrapper's forward
        wrappers.append(module)
        module = parts.innermost(module).__self__
    while is_wrapper(module):
        wrappers.append(module)
        module = vars(module)[CHILDREN][ORIGINAL]
    return wrappers, module


def _find_uses(model: Any) -> list[Replacement]:
    """Return every module but the wrappers, each with its places."""
    found: dict[int, Replacement] = {}
    opened = set()
    pending: list[tuple[str, Any, str, Any, bool, Any]] = [("", None, "", model, False, None)]
    for path, parent, name, module, is_inside, caller in pending:
        wrappers, original = _peel(module)
        entry = found.setdefault(id(original), Replacement(original))
        is_direct = bool(wrappers) and forward_calls.calls_forward(caller, parent, name)
        entry.uses.append(Use(path, parent, name, wrappers, is_inside, is_direct))
        caller = caller if forward_calls.is_container(original) else original
        is_inside = is_inside or bool(wrappers or _own_records(original))
        if (id(original), is_inside) not in opened:
            opened.add((id(original), is_inside))
            pending += [
                (f"{path}.{key}".removeprefix("."), original, key, child, is_inside, caller)
                for key, child in children_of(original).items()
            ]
    return list(found.values())


def _own_records(module: Any) -> dict[str, Record]:
    """Return the records of a module that is compiled without a wrapper, by attribute."""
    forward = vars(module).get("forward") or getattr(type(module), "forward", None)
    own = {IN_PLACE: vars(module).get(IN_PLACE), "forward": getattr(forward, "__func__", forward)}
    return {name: found[0] for name, value in own.items() if (found := _core.recognise(value))}


def _describe(record: Record) -> str:
    return "torch.compiler.disable" if record.kind == "disable" else f"{record.arguments}"


def _deciding_wrappers(replacement: Replacement) -> list[Any]:
    """Return the outermost active wrapper of each use. Its arguments win, as in torch.compile."""
    deciding = []
    for use in replacement.uses:
        active = [each for each in use.wrappers if _record(each).kind != "eager"]
        if len({_record(each).kind for each in active}) > 1:
            raise ValueError("it is both compiled and disabled")
        deciding += active[:1]
    return deciding


def _check_uses_agree(replacement: Replacement, record: Record | None) -> None:
    """Raise if a shared module is wrapped differently in different places."""
    first = next(use for use in replacement.uses if use.wrappers)
    hooked = [
        [id(each) for each in use.wrappers if parts.is_module(each) and module_hooks.has_any(each)]
        for use in (first, *replacement.uses)
    ]
    for use, own in zip(replacement.uses, hooked[1:], strict=True):
        other = use.path or "the model"
        if own != hooked[0]:
            raise ValueError(f"it is also {other}, where its wrapper's hooks are not the same")
        if record is None or use.wrappers:
            continue
        is_compiled = use.is_inside_compiled or _own_records(replacement.original)
        if record.kind == "disable" or not is_compiled:
            raise ValueError(f"it is also {other}, without the wrapper. Wrap it in both or neither")


def _check_hooks(replacement: Replacement) -> None:
    original = replacement.original
    for use in replacement.uses:
        modules = list(filter(parts.is_module, use.wrappers))
        module_hooks.check_movable([*modules, original])
        if any(map(module_hooks.has_call_hooks, modules)) and compiling.own_call(original):
            raise ValueError(
                "the wrapper's hooks would move inside the __call__ of its class. Register them "
                "on the original"
            )
        if use.is_called_by_forward and module_hooks.has_call_hooks(original):
            raise ValueError(
                "its parent calls its forward, which runs its hooks only while it has a wrapper. "
                "Have the parent call the module itself"
            )
        skips_hooks = modules != use.wrappers or (modules and not compiling.wrapper_runs_hooks())
        if skips_hooks and (module_hooks.has_call_hooks(original) or compiling.own_call(original)):
            raise ValueError(
                "its wrapper calls forward directly, so its hooks and its __call__ would begin "
                "to run"
            )


def _is_disabled_call(forward: Any, original: Any) -> bool:
    """Whether `forward` is a disabled wrapper's own. In torch 2.5, nothing else shows that."""
    found = _core.recognise(forward)
    return found is not None and found[0].kind == "disable" and found[1] == original.__call__


def _own_attributes(wrapper: Any, original: Any) -> dict[str, Any]:
    """Return what was set on the wrapper itself. Older torch passes no attribute on."""
    own = _core.wrapper_state(wrapper) if parts.is_module(wrapper) else {}
    attributes = {name: value for name, value in own.items() if name not in module_hooks.ATTRIBUTES}
    if _record(wrapper).kind == "disable" and _is_disabled_call(own.get("forward"), original):
        del attributes["forward"]
    for name, value in attributes.items():
        if name in MEMBER_TABLES:
            members = ", ".join(key for key in value if key != ORIGINAL)
            raise ValueError(f"the wrapper has its own {members}. Register that on the original")
        if getattr(original, name, _ABSENT) is not value and hasattr(original, name):
            raise ValueError(
                f"the wrapper's {name} was replaced. Call in_place before that is done"
            )
    return attributes


def _plan(replacement: Replacement) -> None:
    original, wrappers = replacement.original, replacement.wrappers
    deciding, own = _deciding_wrappers(replacement), _own_records(original)
    records = [*map(_record, deciding), *own.values()] if deciding else []
    for other in records[1:]:
        if (other.kind, other.arguments) != (records[0].kind, records[0].arguments):
            raise ValueError(
                f"it is compiled both with {_describe(records[0])} and with {_describe(other)}"
            )
    _check_uses_agree(replacement, records[0] if records else None)
    _check_hooks(replacement)
    for wrapper in wrappers:
        replacement.attributes |= _own_attributes(wrapper, original)
    if not records or "forward" in own:  # loaded under on_load="eager", or compiled without it
        return
    record = next((r for r in records if getattr(r.kernels, "is_kept", False)), records[0])
    is_live = record is records[0] and parts.is_module(deciding[0])
    has_hooks = any(module_hooks.has_call_hooks(each) for each in wrappers if parts.is_module(each))
    compile = compiling.compiler_of(record, deciding[0] if is_live else None)
    if has_hooks and compiling.wrapper_compiles_hooks(record, original):
        replacement.compile_hook = functools.partial(compiling.compiled_hook, compile)
    compiled = compiling.compiled_attributes(
        record,
        original,
        compile,
        is_exposed=any(use.parent is None or use.is_called_by_forward for use in replacement.uses),
        has_outer_hooks=has_hooks,
    )
    if IN_PLACE in own and IN_PLACE not in compiled:
        compiled[IN_PLACE] = _ABSENT
    replacement.attributes |= compiled


def _replace(replacement: Replacement, handles: list[Any]) -> None:
    original = replacement.original
    if replacement.compile_hook is not None:
        module_hooks.replace_forward_hooks(original, replacement.compile_hook)
    for use in replacement.uses:
        for wrapper in filter(parts.is_module, reversed(use.wrappers)):
            module_hooks.move(wrapper, original, handles)
        if use.wrappers and use.parent is not None:
            vars(use.parent)[CHILDREN][use.name] = original
    for name, value in replacement.attributes.items():
        if value is _ABSENT:
            del vars(original)[name]
        else:
            vars(original)[name] = value


def _is_compiled_forward(value: Any) -> bool:
    method = parts.innermost(value)
    return (
        method is not value
        and isinstance(method, MethodType)
        and parts.is_module(method.__self__)
        and method.__func__ is getattr(type(method.__self__), "forward", None)
    )


def in_place(model: Any) -> Any:
    """Replace every wrapper in `model` by its original, compiled in place, and return the model.

    Its names, state dict, type and signature are then those of the plain model. It keeps the
    arguments of `torch.compile`, its hooks, its weights and any kept kernels. Nothing is compiled
    before the next call. If `model` is itself a wrapper, the result is its original.

    Raises:
        TypeError: `model` is not a module.
        ValueError: Some part would not behave as it did. Nothing has been changed.
    """
    if not (parts.is_module(model) or _is_compiled_forward(model)):
        raise TypeError(f"in_place takes an nn.Module, not a {type(model).__name__}")
    modules = _find_uses(model)
    replacements = [each for each in modules if each.wrappers]
    for each in modules:
        with _errors_naming(each.uses[0].path, each.original):
            parallel.check_renaming(each.original)
    for each in replacements:
        with _errors_naming(next(use.path for use in each.uses if use.wrappers), each.original):
            _plan(each)
    with _errors_naming("", model):
        wrappers = [wrapper for each in replacements for wrapper in each.wrappers]
        handles = module_hooks.find_handles(filter(parts.is_module, wrappers))

    for each in modules:
        parallel.rename_ignored(each.original)
    for each in replacements:
        _replace(each, handles)
    for each in modules:
        # Accelerate's compile_regions keeps the uncompiled model there, and libraries such as PEFT
        # take whatever has that attribute for a wrapper.
        if replacements and type(vars(each.original).get(ORIGINAL)) is type(each.original):
            del vars(each.original)[ORIGINAL]
    return modules[0].original
