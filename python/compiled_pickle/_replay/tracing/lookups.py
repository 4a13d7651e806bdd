"""Checks the containers and namespaces that a frame touched, whatever Dynamo chose to guard.

A container is checked whole, keys and order, unless all that was done with it was to look up
constant keys. Then, as for the attributes of an object, each name is checked to be there or not.
"""

import collections
import inspect
import types
from collections.abc import Iterator
from typing import Any

import torch

from .. import UnsupportedError
from ..content_guards import is_defined_in_python
from ..runtime import is_constant
from .sources import Sources, is_lazy, is_library
from .trace import Trace
from .uses import source_of

_MAPPINGS = (dict, types.MappingProxyType)
_SETS = (set, frozenset)
_SEQUENCES = (list, tuple, collections.deque)
_CONTAINERS = (*_MAPPINGS, *_SETS, *_SEQUENCES)
#: To look up one key of these reads no other. A subclass may do anything.
_READ_BY_KEY = (*_MAPPINGS, *_SETS, collections.OrderedDict)

#: The fields of a tensor that its guard fixes, or leaves dynamic.
_GUARDED_FIELDS = frozenset({"shape", "ndim", "dtype", "device", "requires_grad", "nbytes"})
#: The fields that are views of a tensor, which the graph makes.
_VIEW_FIELDS = frozenset({"T", "mT", "H", "mH", "real", "imag", "data"})
#: Methods of a tensor that Dynamo answers from such a field, which the guard does not fix.
_FIELDS_BEHIND = {"_is_view": "_base"}
#: These tell where a tensor lies in memory.
_STORAGE_METHODS = frozenset(
    {"storage", "untyped_storage", "storage_offset", "data_ptr", "const_data_ptr", "is_set_to"}
)


class Lookups:
    def __init__(self, sources: Sources, trace: Trace) -> None:
        self.sources, self.contents, self.steps = sources, sources.contents, sources.steps
        self.trace, self.uses = trace, trace.uses

    def _slot(self, source: Any) -> int | None:
        return None if self.sources.is_internal(source) else self.sources.slot_if_any(source)

    def _containers(self, sources: Any) -> Iterator[tuple[Any, int]]:
        for source in sources:
            slot = self._slot(source)
            if slot is not None and issubclass(type(self.steps.values[slot]), _CONTAINERS):
                yield source, slot

    def containers(self) -> None:
        uses, values = self.uses, self.steps.values
        used = (each for each in uses.whole.values() if each is not None and each.is_realized())
        used_whole = dict(self._containers(filter(None, map(source_of, used))))
        by_key = dict(self._containers(uses.keys))
        searched = dict(self._containers(uses.searched))
        opened = (s for s, value in self.trace.sourced.items() if _is_container(value))
        touched = dict(self._containers(opened)) | by_key | searched | used_whole
        whole_slots = set(used_whole.values())

        def is_whole(source: Any) -> bool:
            """Whether this container, or one that holds it, was used other than by key."""
            if touched[source] in whole_slots or not (source in by_key or source in searched):
                return True
            base = getattr(source, "base", None)
            return base in touched and is_whole(base)

        for source, slot in touched.items():
            if self.sources.is_registry(slot):
                continue
            if is_whole(source) or type(values[slot]) not in _READ_BY_KEY:
                self._whole(slot)
            elif source in searched:
                self._members(slot)
        for source, slot in by_key.items():
            self.contents.of_type(slot)
            if isinstance(values[slot], dict) or type(values[slot]) in _READ_BY_KEY:
                for key in uses.keys[source]:
                    self.contents.presence_of_key(slot, key)

    def _whole(self, slot: int) -> None:
        steps, value = self.steps, self.steps.values[slot]
        self.contents.of_type(slot)
        if isinstance(value, _SEQUENCES):
            steps.check("length", slot, len(value))
        else:
            self.contents.keys(slot)
        if isinstance(value, collections.deque):
            if value.maxlen is not None:
                raise UnsupportedError("it reads a deque with a maxlen, which Dynamo ignores")
            self.contents.compare(steps.read("attribute", slot, "maxlen"))
        if isinstance(value, collections.defaultdict):
            self.contents.compare(steps.read("attribute", slot, "default_factory"))

    def _members(self, slot: int) -> None:
        """Check a container that was only searched. A set's order is then left out."""
        value = self.steps.values[slot]
        if type(value) in _SETS and is_constant(frozenset(value)):
            self.contents.compare(self.steps.result(slot, "frozenset"))
        else:
            self._whole(slot)

    def attributes(self) -> None:
        for source, names in self.uses.attributes.items():
            if (slot := self._slot(source)) is None or is_constant(self.steps.values[slot]):
                continue
            for name in sorted(names):
                self._attribute(slot, name)
        for value, name in self.uses.sourceless_attributes:
            # With no slot, the frame made the object, or `Assumptions` has let it pass.
            if (slot := self.steps.slot_of(value)) is not None:
                self._attribute(slot, name)
            elif isinstance(value, types.ModuleType) and not is_library(value.__name__):
                raise UnsupportedError(f"no guard leads to the module {value.__name__}")

    def derived_tensors(self, tensors: list[int]) -> None:
        """Check on each input the fields read of any result, which may be that input or a view."""
        for name in sorted(self.uses.tensor_attributes):
            for slot in tensors:
                self._field(slot, name)

    def _attribute(self, slot: int, name: str) -> None:
        """Check whether an object has an attribute. `Contents` compares those of its class."""
        steps, value = self.steps, self.steps.values[slot]
        if isinstance(value, types.ModuleType):  # which may make its attributes on demand
            if not (is_library(value.__name__) and is_lazy(vars(value), name)):
                steps.attribute_if_any(slot, name)
            return
        self.contents.of_type(slot)
        self._field(slot, name)
        if isinstance(value, types.MethodType):
            self._attribute(steps.read("attribute", slot, "__func__"), name)
        elif type(value).__dictoffset__ and not isinstance(value, type):
            namespace = steps.read("namespace", slot)
            if name not in steps.values[namespace]:
                steps.check("lacks_key", namespace, name)
            elif not steps.has_read("attribute", slot, name):
                steps.check("has_key", namespace, name)

    def _field(self, slot: int, name: str) -> None:
        """Check an attribute that native code keeps. Dynamo often folds one with no guard."""
        steps, value = self.steps, self.steps.values[slot]
        if isinstance(value, torch.Tensor):
            if name in _STORAGE_METHODS:
                raise UnsupportedError(f"it calls {name}(), and no guard covers a tensor's storage")
            name = _FIELDS_BEHIND.get(name, name)
            if name in _GUARDED_FIELDS or name in _VIEW_FIELDS:
                return
        field = next((vars(c)[name] for c in type(value).__mro__ if name in vars(c)), None)
        if name in ("__dict__", "__class__"):
            return
        if not (inspect.isgetsetdescriptor(field) or inspect.ismemberdescriptor(field)):
            return
        try:
            found = steps.attribute_if_any(slot, name)
        except Exception as error:
            raise UnsupportedError(f"it reads {name}, which cannot be checked") from error
        # The value of one of `__slots__` is guarded like that of any attribute.
        is_slot = is_defined_in_python(field.__objclass__) and inspect.ismemberdescriptor(field)
        if found is None or is_slot:
            return
        if is_constant(steps.values[found]):
            self.contents.compare(found)
        else:
            steps.passes(found, "is_not_none")


def _is_container(value: Any) -> bool:
    return issubclass(type(value), _CONTAINERS) and not is_constant(value)
