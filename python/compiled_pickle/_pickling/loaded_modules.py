"""The wrapper that a loaded module has until Dynamo is imported, and how wrappers are copied."""

import copy
import pickle
import weakref
from collections.abc import Sized
from typing import Any

import torch

from .. import _core, _patching
from .._core import Record
from .._patching import Target
from .._torch import recognition
from .._torch.names import CHILDREN, CONTEXT, ORIGINAL, RECORD, WRAPPER_INTERNALS
from . import lazy, untrusted
from .hooks import hook_for

_waiting: "weakref.WeakSet[LoadedModule]" = weakref.WeakSet()
_wrapper_type: type | None = None


def deepcopy_wrapper(wrapper: Any, memo: dict[Any, Any]) -> Any:
    """Copy a module wrapper. Stock passes `__deepcopy__` on to the original, so the copy is
    eager."""
    found = _core.recognise(wrapper)
    if found is None:
        return vars(copy)["_reconstruct"](wrapper, memo, *wrapper.__reduce__())
    record, own = found[0].__deepcopy__(memo), _core.wrapper_state(wrapper)
    if record.kind == "eager" and not own:
        return copy.deepcopy(found[1], memo)
    twin = memo[id(wrapper)] = lazy_module(record)
    twin.__setstate__(copy.deepcopy((found[1], own), memo))
    return twin


class LoadedModule(torch.nn.Module):
    """Behaves as Dynamo's OptimizedModule, and becomes one as soon as Dynamo is imported."""

    __deepcopy__ = deepcopy_wrapper
    __reduce_ex__ = _core.Hook(_core.reduce_module)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # Reached under on_load="eager" only, where the wrapper stays for the sake of its hooks.
        return getattr(self, ORIGINAL)(*args, **kwargs)

    @property
    def training(self) -> bool:
        return getattr(self, ORIGINAL).training

    @training.setter
    def training(self, value: bool) -> None:
        getattr(self, ORIGINAL).training = value

    def __len__(self) -> int:
        return len(getattr(self, ORIGINAL))

    def __bool__(self) -> bool:
        return not isinstance(getattr(self, ORIGINAL), Sized) or len(self) > 0

    def __dir__(self) -> list[str]:
        return sorted({*dir(getattr(self, ORIGINAL)), *super().__dir__()})

    def __getattr__(self, name: str) -> Any:
        original = vars(self).get(CHILDREN, {}).get(ORIGINAL)
        if original is None:
            raise AttributeError(name)
        if name in (CONTEXT, "get_compiler_config") and self in _waiting:
            lazy.compiler()  # imports Dynamo, which makes this an OptimizedModule
            if type(self) is not LoadedModule:
                return getattr(self, name)
        return original if name == ORIGINAL else getattr(original, name)

    def _owns(self, name: str) -> bool:
        return name in WRAPPER_INTERNALS or hasattr(LoadedModule, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._owns(name):
            super().__setattr__(name, value)
        else:
            setattr(getattr(self, ORIGINAL), name, value)

    def __delattr__(self, name: str) -> None:
        if self._owns(name):
            super().__delattr__(name)
        else:
            delattr(getattr(self, ORIGINAL), name)

    def __setstate__(self, state: Any) -> None:
        """Check and set `(original, attributes)`. A file can reach this under weights_only=True, so
        the state is not trusted. The original may be only half loaded."""
        attributes = self.__dict__
        if not (
            isinstance(attributes.get(RECORD), Record)
            and type(state) is tuple
            and len(state) == 2
            and issubclass(type(state[0]), torch.nn.Module)
            and type(state[1]) is dict
            and all(type(name) is str and not name.startswith("__") for name in state[1])
            and WRAPPER_INTERNALS.isdisjoint(state[1])
            and isinstance(state[1].get(CHILDREN, {}), dict)
        ):
            raise pickle.UnpicklingError(
                "malformed compiled module: it needs a record, a module and plain attributes"
            )
        original, own = state
        if attributes[RECORD].kind != "eager":
            attributes["forward"] = lazy.lazy_function(attributes[RECORD], original)
        attributes.update(own)
        # A new dict, as the file could go on to change its own.
        attributes[CHILDREN] = type(attributes[CHILDREN])(attributes[CHILDREN])
        attributes[CHILDREN][ORIGINAL] = original
        if type(self) is LoadedModule:
            _promote_with_dynamo(self)


class UnfinishedModule(LoadedModule):
    """A wrapper's class while an untrusted file is being loaded. The file can neither call it, nor
    reach `OptimizedModule.__setstate__`, which checks nothing."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return untrusted.call(super().__call__, *args, **kwargs)


def _finish_untrusted(wrapper: Any) -> None:
    seen, inner = set(), wrapper
    while isinstance(inner, LoadedModule):
        if id(inner) in seen:
            raise pickle.UnpicklingError("malformed compiled module: it wraps itself")
        seen.add(id(inner))
        inner = vars(inner)[CHILDREN][ORIGINAL]
    object.__setattr__(wrapper, "__class__", LoadedModule)
    _promote_with_dynamo(wrapper)


def lazy_module(record: Record, original: Any = None) -> LoadedModule:
    """Return a wrapper that compiles on its first call. If no original is given, it wraps an empty
    module until `__setstate__` is called."""
    load = untrusted.current.get()
    wrapper = object.__new__(LoadedModule if load is None else UnfinishedModule)
    wrapper.__dict__.update(vars(torch.nn.Module()), **{RECORD: record})
    if original is None:
        vars(wrapper)[CHILDREN][ORIGINAL] = torch.nn.Module()
    else:
        wrapper.__setstate__((original, {}))
    if load is not None:
        load.last_steps.append(lambda: _finish_untrusted(wrapper))
    return wrapper


def _promote_with_dynamo(wrapper: LoadedModule) -> None:
    """Make the wrapper an OptimizedModule now, or else as soon as Dynamo is imported."""
    if vars(wrapper)[RECORD].kind != "eager":
        _waiting.add(wrapper)
        _promote_waiting()


def _promote_waiting() -> None:
    # Without the patches, Dynamo's class could neither copy nor pickle a loaded wrapper.
    while _wrapper_type is not None and _waiting and _patching.is_on("modules"):
        try:
            wrapper = _waiting.pop()
        except KeyError:  # another thread took the last
            return
        wrapper.__dict__.update(
            training=vars(getattr(wrapper, ORIGINAL)).get("training", True),  # read before 2.4
            _super_module_initialized=True,  # lets `training` be set, 2.9 and later
        )
        object.__setattr__(wrapper, "__class__", _wrapper_type)


def adopt_wrapper_type(wrapper_type: type) -> None:
    """Turn loaded wrappers into Dynamo's own, which it recognises by their exact type."""
    global _wrapper_type
    recognition.wrapper_types.append(wrapper_type)
    _wrapper_type = wrapper_type
    _promote_waiting()


def reduce_method(target: Target) -> Any:
    return hook_for(target, _core.reduce_module)


def deepcopy_method(target: Target) -> Any:
    return hook_for(target, deepcopy_wrapper)


def prepare(_: object) -> None:
    recognition.wrapper_types.extend([LoadedModule, UnfinishedModule])
    recognition.module_defaults.update(vars(torch.nn.Module()))
    recognition.module_types.append(torch.nn.Module)
