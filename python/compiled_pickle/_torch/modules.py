"""Patches nn.Module's reduction, and holds the wrapper that a loaded module has before Dynamo
is imported."""

import copy
import pickle
import weakref
from collections.abc import Sized
from typing import Any

import torch

from .. import _core
from .._core import Record
from .lazy import lazy_function
from .names import CHILDREN, ORIGINAL, RECORD, WRAPPER_INTERNALS

_waiting: "weakref.WeakSet[LoadedModule]" = weakref.WeakSet()
_wrapper_type: type | None = None


def deepcopy_wrapper(wrapper: Any, memo: dict[Any, Any]) -> Any:
    """Without this, the wrapper would pass on the original's __deepcopy__, and come out eager."""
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
    """Acts as Dynamo's OptimizedModule, and becomes one as soon as Dynamo is imported."""

    __deepcopy__ = deepcopy_wrapper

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
        """weights_only=True reaches this, so the state is not trusted. The original may be only
        half loaded."""
        attributes = self.__dict__
        if not (
            isinstance(attributes.get(RECORD), Record)
            and type(state) is tuple
            and len(state) == 2
            and isinstance(state[0], torch.nn.Module)
            and type(state[1]) is dict
            and all(type(name) is str and not name.startswith("__") for name in state[1])
            and WRAPPER_INTERNALS.isdisjoint(state[1])
        ):
            raise pickle.UnpicklingError(
                "malformed compiled module: it needs a record, a module and plain attributes"
            )
        original, own = state
        attributes[CHILDREN][ORIGINAL] = original
        is_eager = attributes[RECORD].kind == "eager"
        if not is_eager:
            attributes["forward"] = lazy_function(attributes[RECORD], original)
        attributes.update(own)
        if not is_eager:
            _waiting.add(self)
            _promote_waiting()


def lazy_module(record: Record, original: Any = None) -> LoadedModule:
    """Without an original, the wrapper awaits __setstate__."""
    wrapper = LoadedModule.__new__(LoadedModule)
    wrapper.__dict__.update(vars(torch.nn.Module()), **{RECORD: record})
    if original is not None:
        wrapper.__setstate__((original, {}))
    return wrapper


def _promote_waiting() -> None:
    while _wrapper_type is not None and _waiting:
        try:
            wrapper = _waiting.pop()
        except KeyError:  # another thread took the last
            return
        wrapper.__dict__.update(
            training=vars(getattr(wrapper, ORIGINAL)).get("training", True),  # read before 2.4
            _super_module_initialized=True,  # lets `training` be set, 2.9 and later
            _torchdynamo_wrapper_id=id(wrapper),
        )
        object.__setattr__(wrapper, "__class__", _wrapper_type)


def adopt_wrapper_type(wrapper_type: type) -> None:
    """Dynamo knows its wrappers by their exact type."""
    global _wrapper_type
    _core.bind(wrapper_types=(wrapper_type, LoadedModule))
    _wrapper_type = wrapper_type
    _promote_waiting()


def install() -> None:
    _core.bind(
        module_type=torch.nn.Module,
        module_defaults=frozenset(vars(torch.nn.Module())),
        wrapper_types=(LoadedModule,),
        lazy_module=lazy_module,
    )
    _core.set_method(torch.nn.Module, "__reduce_ex__", _core.reduce_module)
    if hasattr(torch.serialization, "add_safe_globals"):  # 2.4 and later
        # Each of the others needs a Record, and only _safe_record can make one from such a file.
        torch.serialization.add_safe_globals(
            [_core._safe_record, _core._module, _core._forward, _core._in_place, LoadedModule]
        )
