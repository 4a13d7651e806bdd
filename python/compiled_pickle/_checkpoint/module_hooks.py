"""Moves a wrapper's hooks to its original, with their order and their handles."""

import gc
import inspect
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .._fingerprint.bytecode import nested_codes
from .._torch.names import HOOK_TABLES, ORIGINAL

_FORWARD_PRE, _FORWARD = "_forward_pre_hooks", "_forward_hooks"
_BACKWARD_PRE, _BACKWARD = "_backward_pre_hooks", "_backward_hooks"
_CALL_TABLES = (_FORWARD_PRE, _FORWARD, _BACKWARD_PRE, _BACKWARD)
_IS_FULL = "_is_full_backward_hook"  # which kind `_backward_hooks` holds, or None

#: The attributes of a module that hold its hooks.
ATTRIBUTES = frozenset(
    {*HOOK_TABLES, *(f for each in HOOK_TABLES.values() for f in each), _IS_FULL}
)


def _has(module: Any, *tables: str) -> bool:
    """Whether any of the tables has a hook that would run. Backward hooks need `_IS_FULL`, which a
    wrapper that passes attributes on to its original never gets."""
    idle = _BACKWARD if vars(module).get(_IS_FULL) is None else None
    return any(vars(module).get(table) for table in tables if table != idle)


def has_any(module: Any) -> bool:
    return _has(module, *HOOK_TABLES)


def has_call_hooks(module: Any) -> bool:
    return _has(module, *_CALL_TABLES)


def _mentions_original(hook: Any) -> bool:
    code = getattr(inspect.unwrap(getattr(hook, "func", hook)), "__code__", None)
    if code is None:
        return False
    texts = (text for each in nested_codes(code) for text in (*each.co_names, *each.co_consts))
    return any(type(text) is str and ORIGINAL in text for text in texts)


def check_movable(layers: list[Any]) -> None:
    """Raise a ValueError if the hooks of all the layers would act differently on one module. The
    layers are the wrappers, outermost first, and then the original."""
    for index, outer in enumerate(layers[:-1]):
        hooks = (hook for table in HOOK_TABLES for hook in vars(outer).get(table, {}).values())
        if any(map(_mentions_original, hooks)):
            raise ValueError(f"a hook on the wrapper refers to {ORIGINAL}. Remove that hook first")
        # A module's backward hooks see its inputs and outputs after all its forward hooks have.
        for inner in layers[index + 1 :]:
            if (_has(outer, _BACKWARD) and _has(inner, _FORWARD_PRE)) or (
                _has(outer, _FORWARD) and _has(inner, _BACKWARD_PRE, _BACKWARD)
            ):
                raise ValueError(
                    "a backward hook would see other gradients if one module had the forward "
                    "hooks of both the wrapper and its original. Register them all on one"
                )
    if len({vars(layer)[_IS_FULL] for layer in layers if _has(layer, _BACKWARD)}) > 1:
        raise ValueError("one module cannot have both full and regular backward hooks")


def find_handles(wrappers: Iterable[Any]) -> list[Any]:
    """Return the live handles of these wrappers' hooks. Torch keeps no list of them, but each
    refers weakly to its table."""
    from torch.utils.hooks import RemovableHandle

    used = (vars(each)[name] for each in wrappers for name in HOOK_TABLES if _has(each, name))
    tables = {id(table) for table in used if weakref.getweakrefcount(table)}
    if not tables:
        return []
    handles = [
        found
        for found in gc.get_objects()
        if issubclass(type(found), RemovableHandle) and id(found.hooks_dict_ref()) in tables
    ]
    if tables - {id(handle.hooks_dict_ref()) for handle in handles} and gc.get_freeze_count():
        raise ValueError("gc.freeze() hides the handle of a hook. Call gc.unfreeze() first")
    return handles


def _free_key(key: int, table: Any) -> int:
    """Return `key`, or a new id if it is taken. A loaded hook has its id from another process."""
    from torch.utils.hooks import RemovableHandle

    while key in table:
        key = RemovableHandle(table).id
    return key


def _retarget(handle: Any, key: int, table: Any, flags: list[Any]) -> None:
    handle.id, handle.hooks_dict_ref = key, weakref.ref(table)
    references = tuple(map(weakref.ref, flags))
    if isinstance(handle.extra_dict_ref, tuple):
        handle.extra_dict_ref = references
    elif references:  # torch 2.0 has at most one
        handle.extra_dict_ref = references[0]


def replace_forward_hooks(module: Any, replace: Callable[[Any], Any]) -> None:
    for table in (vars(module)[_FORWARD_PRE], vars(module)[_FORWARD]):
        table.update({key: replace(hook) for key, hook in table.items()})


def move(wrapper: Any, original: Any, handles: list[Any]) -> None:
    """Put the wrapper's hooks around those that the original has."""
    source, target = vars(wrapper), vars(original)
    if _has(wrapper, _BACKWARD):
        target[_IS_FULL] = source[_IS_FULL]
    for name, flag_names in HOOK_TABLES.items():
        if not _has(wrapper, name):
            continue
        runs_first = name.endswith("_pre_hooks")
        flags = [flag for flag in flag_names if flag in source]
        own = {h.id: h for h in handles if h.hooks_dict_ref() is source[name]}
        for key in list(source[name])[:: -1 if runs_first else 1]:
            new = _free_key(key, target[name])
            hook = target[name][new] = source[name].pop(key)
            target[name].move_to_end(new, last=not runs_first)
            if type(hook).__name__ == "_WrappedHook" and hook.with_module:  # a load pre-hook
                hook.module = weakref.ref(original)
            for flag in flags:
                if key in source[flag]:
                    target[flag][new] = source[flag].pop(key)
            if key in own:
                _retarget(own[key], new, target[name], [target[flag] for flag in flags])
