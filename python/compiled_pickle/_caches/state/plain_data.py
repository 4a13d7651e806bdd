"""Writes plain data as JSON and raw bytes, and reads it back without pickle.

Reading can make only the types that are listed here, and instances of the user's own classes that
the transform reaches, without calling any of their code.
"""

import collections
import datetime
import decimal
import fractions
import operator
import pathlib
import random
import struct
import sys
import types
from collections.abc import Callable
from typing import Any

from ..._attributes import attributes_of, dict_of
from ..._fingerprint.origins import is_users_class, package_of
from ..._torch.storages import as_byte_tensor
from . import slots
from .slots import ABSENT, CONTENTS, Slot

MAX_BYTES = 64 * 2**20

_CLASSES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(bool, int, float, str, bytes, tuple, frozenset, list, set, dict, bytearray),
        *(collections.OrderedDict, collections.Counter, collections.defaultdict, collections.deque),
        types.SimpleNamespace,
    )
}
#: The classes that `str` represents exactly, each with its parser.
_TEXTS: dict[Any, Callable[[str], Any]] = {
    **{cls: cls for cls in (complex, decimal.Decimal, fractions.Fraction, type(pathlib.Path()))},
    **{cls: cls.fromisoformat for cls in (datetime.date, datetime.time, datetime.datetime)},
}
_FROM_TEXT = {cls.__name__: read for cls, read in _TEXTS.items()}
_PLAIN_ZONES = (type(None), datetime.timezone)
_OWN_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__del__")


class NotPlainError(Exception):
    """The value, or a part of it, cannot be stored."""


def _base_of(cls: type) -> Any:
    """The built-in class that an instance is made by, if its own class adds only attributes."""
    own = [base for base in cls.__mro__ if is_users_class(base)]
    rest = [b for b in cls.__mro__ if b not in own and b.__module__ not in ("abc", "typing")]
    is_listed = rest[0] is object or rest[0] in _CLASSES.values()
    is_scalar = issubclass(cls, int | float | str | bytes)
    if is_scalar or not is_listed or any(n in vars(b) for b in own for n in _OWN_PICKLING):
        raise NotPlainError(cls.__name__)
    return rest[0]


class Writer:
    """Encodes plain data. `existing` maps the ids of older objects to references to them."""

    def __init__(self, existing: dict[int, Any]) -> None:
        self._existing = existing
        self._written: dict[int, tuple[int, Any]] = {}
        self.data = bytearray()
        self._size = self._count = 0

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_BYTES:
            raise NotPlainError(f"it is over {MAX_BYTES // 2**20} MiB")

    def _bytes(self, size: int, read: Callable[[], Any]) -> list[int]:
        self._grow(size)
        self.data += read()
        return [len(self.data) - size, len(self.data)]

    def write(self, value: Any) -> Any:
        kind = type(value)
        self._grow(len(value) if kind is str else 8)
        if value is None or kind in (bool, str) or (kind is int and value.bit_length() < 64):
            return value
        if kind is float and value - value == 0:
            return value
        if kind is float or kind is bytes:
            raw = value if kind is bytes else struct.pack("<d", value)
            return [kind.__name__, self._bytes(len(raw), lambda: raw)]
        if kind is int:
            return ["int", hex(value)]
        if value is ABSENT:
            return ["absent"]
        if id(value) in self._existing:
            return ["existing", self._existing[id(value)]]
        if id(value) in self._written:
            return ["again", self._written[id(value)][0]]
        if kind is type and value in _CLASSES.values():
            return ["class", value.__name__]
        if kind in _TEXTS and type(getattr(value, "tzinfo", None)) in _PLAIN_ZONES:
            return ["text", kind.__name__, str(value)]
        if kind is datetime.timedelta:
            return ["timedelta", value.days, value.seconds, value.microseconds]
        if package_of(kind) in ("numpy", "torch", "random"):
            return self._numeric(value)
        return self._object(value)

    def _remember(self, value: Any) -> None:
        self._written[id(value)] = self._count, value
        self._count += 1

    def _object(self, value: Any) -> Any:
        base = _base_of(type(value))
        cls = self.write(type(value))
        if base in (tuple, frozenset):
            return [base.__name__, cls, [self.write(each) for each in base.__iter__(value)]]
        self._remember(value)
        setting = getattr(value, "maxlen" if base is collections.deque else "default_factory", None)
        setting = setting if base in (collections.deque, collections.defaultdict) else None
        items = self.write_contents(slots.contents(value)) if slots.container_type(value) else None
        own = {name: self.write(each) for name, each in attributes_of(value).items()}
        return ["object", cls, self.write(setting), items, own]

    def write_contents(self, copy: Any) -> Any:
        """Encode what `slots.contents` returned."""
        if type(copy) is dict:
            return ["items", [[self.write(key), self.write(each)] for key, each in copy.items()]]
        if type(copy) in (list, set, bytearray):
            return ["members", [self.write(each) for each in copy]]
        return self.write(copy)

    def write_change(self, holder: Any, slot: Slot, old: Any, new: Any) -> Any:
        """Encode a change. For a list or set that has only grown, that is just the new members."""
        if slot != CONTENTS:
            return [slot.kind, self.write(slot.name), self.write(new)]
        if slots.is_array(holder):
            return [slot.kind, None, self._numeric(holder)]
        if type(new) is list and len(new) > len(old) and all(map(operator.is_, old, new)):
            return ["+", None, self.write_contents(new[len(old) :])]
        if type(new) is set and new > old:
            return ["+", None, self.write_contents(new - old)]
        return [slot.kind, None, self.write_contents(new)]

    def _numeric(self, value: Any) -> Any:
        kind, numpy, torch = type(value), sys.modules.get("numpy"), sys.modules.get("torch")
        if (state := slots.generator_state(value)) is not None:
            if kind.__module__.startswith("torch") and value.device.type != "cpu":
                raise NotPlainError(kind.__name__)
            found = ["generator", package_of(kind), kind.__name__, self.write(state)]
        elif numpy and (kind is numpy.ndarray or issubclass(kind, numpy.generic)):
            if value.dtype.kind in "OVT":
                raise NotPlainError(str(value.dtype))
            place = self._bytes(value.nbytes, value.tobytes)
            found = ["array", value.dtype.str, list(value.shape), kind is numpy.ndarray, place]
        elif torch and kind in (torch.dtype, torch.device, torch.Size):
            return ["torch", kind.__name__, list(value) if kind is torch.Size else str(value)]
        elif torch and kind is torch.Tensor:
            found = self._tensor(torch, value)
        else:
            raise NotPlainError(kind.__name__)
        self._remember(value)
        return found

    def _tensor(self, torch: Any, tensor: Any) -> Any:
        is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
        if tensor.requires_grad or tensor.is_meta or not is_dense or dict_of(tensor):
            raise NotPlainError("Tensor")

        def read() -> Any:
            copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)
            return as_byte_tensor(copy.untyped_storage()).numpy().tobytes()

        place = self._bytes(tensor.numel() * tensor.element_size(), read)
        strides = list(torch.empty_like(tensor, device="meta").stride())
        return ["tensor", str(tensor.dtype), list(tensor.shape), strides, str(tensor.device), place]


class Reader:
    """Decodes what `Writer` wrote. `existing` resolves a reference to an older object."""

    def __init__(self, existing: Callable[[Any], Any], data: bytes) -> None:
        self._existing, self._data = existing, data
        self._made: list[Any] = []

    def read(self, stored: Any) -> Any:
        if type(stored) is not list:
            return stored
        return getattr(self, f"_read_{stored[0]}")(*stored[1:])

    def read_change(self, holder: Any, stored: Any) -> tuple[Any, Slot, Any]:
        """Return the assignment that makes the change."""
        kind, name, value = stored[0], self.read(stored[1]), self.read(stored[2])
        if kind == "+":
            return holder, CONTENTS, [*slots.contents(holder), *value]
        return holder, Slot(kind, name), value

    def _remember(self, value: Any) -> Any:
        self._made.append(value)
        return value

    def _read_absent(self) -> Any:
        return ABSENT

    def _read_existing(self, number: Any) -> Any:
        return self._existing(number)

    def _read_again(self, index: int) -> Any:
        return self._made[index]

    def _read_class(self, name: str) -> Any:
        return _CLASSES[name]

    def _read_text(self, name: str, text: str) -> Any:
        return _FROM_TEXT[name](text)

    def _read_timedelta(self, *fields: int) -> Any:
        return datetime.timedelta(*fields)

    def _read_int(self, digits: str) -> int:
        return int(digits, 16)

    def _read_bytes(self, place: list[int]) -> bytes:
        return bytes(self._data[slice(*place)])

    def _read_float(self, place: list[int]) -> Any:
        return struct.unpack("<d", self._read_bytes(place))[0]

    def _read_members(self, members: list[Any]) -> list[Any]:
        return [self.read(each) for each in members]

    def _read_items(self, items: list[Any]) -> dict[Any, Any]:
        return {self.read(key): self.read(each) for key, each in items}

    def _read_tuple(self, cls: Any, members: list[Any]) -> Any:
        return tuple.__new__(self.read(cls), self._read_members(members))

    def _read_frozenset(self, cls: Any, members: list[Any]) -> Any:
        return frozenset.__new__(self.read(cls), self._read_members(members))

    def _read_object(self, stored_cls: Any, setting: Any, items: Any, own: dict[str, Any]) -> Any:
        base = _base_of(cls := self.read(stored_cls))
        value = self._remember(base.__new__(cls))
        if base is collections.deque:
            base.__init__(value, (), self.read(setting))
        elif base is collections.defaultdict:
            base.__init__(value, self.read(setting))
        if items is not None:
            slots.put(value, CONTENTS, self.read(items))
        for name, each in own.items():
            slots.put(value, Slot(".", name), self.read(each))
        return value

    def _read_generator(self, package: str, name: str, stored: Any) -> Any:
        state = self.read(stored)
        if package == "numpy":
            import numpy.random

            kinds = {cls.__name__: cls for cls in numpy.random.BitGenerator.__subclasses__()}
            cls = numpy.random.Generator if name == "Generator" else numpy.random.RandomState
            generator = cls(kinds[state["bit_generator"]](0))
        else:
            generator = random.Random(0) if package == "random" else _torch().Generator()
        slots.put(generator, CONTENTS, state)
        return self._remember(generator)

    def _read_array(self, dtype: str, shape: list[int], is_array: bool, place: list[int]) -> Any:
        import numpy

        array = numpy.frombuffer(self._read_bytes(place), dtype).reshape(shape).copy()
        return self._remember(array if is_array else array[()])

    def _read_torch(self, name: str, value: Any) -> Any:
        if name == "dtype":
            return _dtype(value)
        return _torch().Size(value) if name == "Size" else _torch().device(value)

    def _read_tensor(
        self, dtype: str, shape: list[int], strides: list[int], device: str, place: list[int]
    ) -> Any:
        torch, raw = _torch(), bytearray(self._read_bytes(place))
        tensor = torch.empty_strided(shape, strides, dtype=_dtype(dtype), device=device)
        if raw:
            tensor.copy_(torch.frombuffer(raw, dtype=tensor.dtype).view(shape))
        return self._remember(tensor)


def _torch() -> Any:
    import torch

    return torch


def _dtype(name: str) -> Any:
    return vars(_torch())[name.removeprefix("torch.")]
