"""Remembers the arguments of a frame without keeping them alive, so that it can be traced again.

Tensors are remembered by their kind and shape. What is still alive and unchanged comes back as it
is, and anything else as a copy of what it was. No code of the user's runs. A mistake here can only
make a frame that is never used: its guards are those of whatever it was traced with.
"""

import collections
import functools
import gc
import itertools
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from ..content_guards import is_defined_in_python
from ..runtime import ATOMS


class Gone:
    """In place of an object that no longer exists, and of which no copy can be made."""


class _Id(int):
    """In place of an object: its key among the nodes."""

    __slots__ = ()


class _Computed(torch.autograd.Function):
    """Gives a tensor a history, without touching its memory."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(tensor)
        return tensor


def _open_tensor(tensor: Any) -> tuple[Any, ...]:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TypeError
    is_leaf = tensor.is_leaf
    # A new tuple would count as a change, where a Size is kept by value.
    place = tensor.shape, torch.Size(tensor.stride()), tensor.storage_offset()
    kind = tensor.dtype, tensor.device, tensor.requires_grad, is_leaf, tensor.is_inference()
    return *place, *kind, tensor._base, tensor.grad if is_leaf else None


def _make_tensor(kind: type, members: Sequence[Any]) -> torch.Tensor:
    shape, strides, offset, dtype, device, *history = members
    requires_grad, is_leaf, is_inference, base, grad = history
    with torch.inference_mode(is_inference), torch.set_grad_enabled(requires_grad and not is_leaf):
        if isinstance(base, torch.Tensor) and base.dtype == dtype:
            tensor = base.as_strided(shape, strides, offset)
        else:
            last = offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
            memory = torch.empty(max(last + 1, 0), dtype=dtype, device=device).untyped_storage()
            tensor = torch.empty(0, dtype=dtype, device=device).set_(memory, offset, shape, strides)
        if kind is torch.nn.Parameter:
            tensor = torch.nn.Parameter(tensor, requires_grad)
        elif requires_grad and is_leaf:
            tensor.requires_grad_()
        elif requires_grad and not tensor.requires_grad:
            tensor = _Computed.apply(tensor, torch.empty(0, requires_grad=True))
    if isinstance(grad, torch.Tensor):
        tensor.grad = grad
    return tensor


def _make_function(_: type, members: Sequence[Any]) -> Any:
    code, scope, name, defaults, keyword_defaults, closure = members
    function = types.FunctionType(code, scope.value, name, defaults, closure)
    function.__kwdefaults__ = keyword_defaults
    return function


class _Scope:
    """A function's globals, which are kept as they are."""

    __slots__ = ("value",)

    def __init__(self, value: dict[str, Any]) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Scope) and other.value is self.value


def _open_function(f: Any) -> tuple[Any, ...]:
    scope = _Scope(f.__globals__)
    return f.__code__, scope, f.__name__, f.__defaults__, f.__kwdefaults__, f.__closure__


def _open_cell(cell: Any) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


def _fill_cell(cell: Any, members: Sequence[Any]) -> None:
    if members:
        cell.cell_contents = members[0]


def _items(base: Any) -> Callable[[Any], Iterable[Any]]:
    return lambda mapping: itertools.chain.from_iterable(base.items(mapping))


def _fill_mapping(base: Any, mapping: Any, members: Sequence[Any]) -> None:
    for key, value in zip(members[::2], members[1::2], strict=True):
        base.__setitem__(mapping, key, value)


def _fill_defaultdict(mapping: Any, members: Sequence[Any]) -> None:
    collections.defaultdict.__init__(mapping, members[0])
    _fill_mapping(dict, mapping, members[1:])


class _Rule(NamedTuple):
    """How to take apart an instance of one native class, and to make another."""

    members: Callable[[Any], Iterable[Any]]
    #: For what can change, and so can hold itself: gives an empty instance its members.
    fill: Callable[[Any, Sequence[Any]], Any] | None = None
    #: For anything else: takes the class and the members.
    make: Callable[[Any, Sequence[Any]], Any] | None = None


_OrderedDict, _deque = collections.OrderedDict, collections.deque
_RULES: dict[type, _Rule] = {
    object: _Rule(lambda _: (), lambda *_: None),
    types.SimpleNamespace: _Rule(lambda _: (), lambda *_: None),
    dict: _Rule(_items(dict), functools.partial(_fill_mapping, dict)),
    _OrderedDict: _Rule(_items(_OrderedDict), functools.partial(_fill_mapping, _OrderedDict)),
    collections.defaultdict: _Rule(
        lambda d: (d.default_factory, *_items(dict)(d)), _fill_defaultdict
    ),
    list: _Rule(list.__iter__, list.extend),
    set: _Rule(set.__iter__, set.update),
    _deque: _Rule(
        lambda d: (d.maxlen, *_deque.__iter__(d)), lambda d, m: _deque.__init__(d, m[1:], m[0])
    ),
    types.CellType: _Rule(_open_cell, _fill_cell),
    tuple: _Rule(tuple.__iter__, make=tuple.__new__),
    frozenset: _Rule(frozenset.__iter__, make=frozenset.__new__),
    slice: _Rule(lambda s: (s.start, s.stop, s.step), make=lambda _, m: slice(*m)),
    types.MethodType: _Rule(lambda m: (m.__func__, m.__self__), make=lambda kind, m: kind(*m)),
    types.MappingProxyType: _Rule(gc.get_referents, make=lambda kind, m: kind(*m)),
    types.FunctionType: _Rule(_open_function, make=_make_function),
    functools.partial: _Rule(
        lambda p: (p.func, p.args, p.keywords),
        make=lambda kind, m: functools.partial.__new__(kind, m[0], *m[1], **m[2]),
    ),
    torch.Tensor: _Rule(_open_tensor, make=_make_tensor),
    torch.nn.Parameter: _Rule(_open_tensor, make=_make_tensor),
}
_SIZED = (dict, list, set, tuple, frozenset, _deque)
_UNSET = _Scope({})  # in place of the value of an empty slot
_KEPT = ATOMS | {types.CodeType, _Scope}
#: Most of a module's attributes are empty tables, for which the class is enough.
_EMPTY = frozenset({dict, _OrderedDict, set, tuple})


class _Layout(NamedTuple):
    base: type
    slots: tuple[Any, ...]  # the descriptors


def _layout(kind: type) -> _Layout | None:
    """Return how to copy an instance, or None if unknown or if a copy would run `__del__`."""
    if kind in _RULES:
        return _Layout(kind, ()) if kind is not object else None
    base = next(each for each in kind.__mro__ if not is_defined_in_python(each))
    if base not in _RULES or any("__del__" in vars(each) for each in kind.__mro__):
        return None
    slotted = (vars(each).values() for each in kind.__mro__ if "__slots__" in vars(each))
    members = itertools.chain.from_iterable(slotted)
    return _Layout(base, tuple(m for m in members if type(m) is types.MemberDescriptorType))


def _in_slot(descriptor: Any, value: Any) -> Any:
    try:
        return descriptor.__get__(value)
    except AttributeError:
        return _UNSET


class _Parts(NamedTuple):
    members: tuple[Any, ...]
    slots: tuple[Any, ...]
    names: tuple[str, ...]
    attributes: tuple[Any, ...]

    def values(self) -> tuple[Any, ...]:
        return (*self.members, *self.slots, *self.attributes)


def _parts(value: Any, layout: _Layout) -> _Parts | None:
    try:
        members = tuple(_RULES[layout.base].members(value))
        own = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}
        slots = tuple(_in_slot(each, value) for each in layout.slots) if layout.slots else ()
        return _Parts(members, slots, tuple(own), tuple(own.values()))
    except (TypeError, RuntimeError, AttributeError):  # another thread may be changing it
        return None


def _coded(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Replace each empty container by its class, and any other object by its `_Id`."""
    return tuple(
        [
            each if (kind := type(each)) in _KEPT
            else kind if kind in _EMPTY and not each
            else _Id(id(each))
            for each in values
        ]
    )  # fmt: skip


def _reference(value: Any, is_opaque: bool) -> Callable[[], Any] | None:
    """Return a function that finds the value again if it is alive. A tensor gets none, because
    `torch.utils.swap_tensors` refuses one that has a weak reference."""
    if issubclass(type(value), torch.Tensor):
        return None
    if type(value).__weakrefoffset__:
        return weakref.ref(value)
    return (lambda: value) if is_opaque and not gc.is_tracked(value) else None


class _Node(NamedTuple):
    kind: "weakref.ref[type]"
    find: Callable[[], Any] | None
    #: Its members, slots and attributes as `_coded` gives them, or None if it was not opened.
    values: tuple[Any, ...] | None = None
    names: tuple[str, ...] = ()


class Snapshot:
    """About `budget` values that roots lead to, and as many from the modules among them. Modules
    hold the most, and are the least likely to be gone, so they must not crowd out the others."""

    def __init__(self, roots: tuple[Any, ...], budget: int) -> None:
        self.roots = _coded(roots)
        self.nodes: dict[int, _Node] = {}
        others, modules = _objects(roots, self.roots), list[Any]()
        # The lists hold every value until the end, which keeps their ids apart.
        self._walk(others, budget, modules)
        self._walk(modules, budget, None)

    def _walk(self, queue: list[Any], budget: int, modules: list[Any] | None) -> None:
        """Record values breadth first. If `modules` is a list, put modules aside in it."""
        layout_of: Callable[[type], _Layout | None] = functools.cache(_layout)
        shared: dict[tuple[str, ...], tuple[str, ...]] = {}
        for value in queue:
            if id(value) in self.nodes:
                continue
            if modules is not None and issubclass(type(value), torch.nn.Module):
                modules.append(value)
                continue
            layout, parts = layout_of(type(value)), None
            if layout is not None and _size(value, layout) <= budget:
                parts = _parts(value, layout)
            kind, find = weakref.ref(type(value)), _reference(value, layout is None)
            if parts is None:
                self.nodes[id(value)] = _Node(kind, find)
                continue
            coded = _coded(values := parts.values())
            names = shared.setdefault(parts.names, parts.names)
            self.nodes[id(value)] = _Node(kind, find, coded, names)
            queue += _objects(values, coded)
            budget = max(budget - len(values), 0)


def _objects(values: tuple[Any, ...], coded: tuple[Any, ...]) -> list[Any]:
    return [value for value, code in zip(values, coded, strict=True) if type(code) is _Id]


def _size(value: Any, layout: _Layout) -> int:
    """Return what a value costs of the budget. Small ones that cannot be found again are free."""
    if issubclass(layout.base, _SIZED):
        return layout.base.__len__(value)
    return 0 if issubclass(layout.base, torch.Tensor | types.CellType | types.MethodType) else 1


class Restored:
    """The values of a snapshot. With `as_they_were` false, nothing that is alive is copied.

    Attributes:
        replaced: The objects that are alive, and for which a copy stands.
        copies: By the ids of their originals.
    """

    def __init__(self, snapshot: Snapshot, *, as_they_were: bool) -> None:
        self._nodes = snapshot.nodes
        self._alive: dict[int, Any] = {}
        changed = self._find_alive()
        stale = self._with_holders(changed) if as_they_were else set()
        self.replaced = [self._alive.pop(key) for key in stale if key in self._alive]
        self.copies: dict[int, Any] = {}
        self._unfilled: list[tuple[Any, _Node, _Layout]] = []
        self.roots = list(map(self._value, snapshot.roots))
        for copy, node, layout in self._unfilled:  # which grows meanwhile
            self._fill(copy, node, layout)

    def _find_alive(self) -> set[int]:
        """Find what is alive, by weak references and through what holds it. Return the keys of the
        nodes that have changed or are gone."""
        found = (node.find() for node in self._nodes.values() if node.find is not None)
        queue = [each for each in found if each is not None]
        unchanged = set()
        for value in queue:
            node = self._nodes.get(id(value))
            if node is None or id(value) in self._alive or node.kind() is not type(value):
                continue
            if node.find is not None and node.find() is not value:  # it only has the same address
                continue
            self._alive[id(value)] = value
            layout = _layout(type(value))
            if node.values is not None and layout and (parts := _parts(value, layout)):
                queue += parts.values()
                if (_coded(parts.values()), parts.names) == (node.values, node.names):
                    unchanged.add(id(value))
        return {key for key, node in self._nodes.items() if node.values is not None} - unchanged

    def _with_holders(self, changed: set[int]) -> set[int]:
        holders: dict[int, list[int]] = collections.defaultdict(list)
        for key, node in self._nodes.items():
            for each in node.values or ():
                if type(each) is _Id:
                    holders[each].append(key)
        queue = list(changed)
        for key in queue:
            new = set(holders[key]) - changed
            queue += new
            changed |= new
        return changed

    def _value(self, coded: Any) -> Any:
        if type(coded) is not _Id:
            return coded() if type(coded) is type else coded
        if coded in self._alive:
            return self._alive[coded]
        if coded not in self.copies:
            self.copies[coded] = self._copy(self._nodes[coded])
        return self.copies[coded]

    def _copy(self, node: _Node) -> Any:
        kind = node.kind()
        if kind is None or node.values is None or (layout := _layout(kind)) is None:
            return Gone()
        base: Any = layout.base
        if (make := _RULES[base].make) is None:
            copy = base.__new__(kind)
        else:
            count = len(node.values) - len(layout.slots) - len(node.names)
            try:
                copy = make(kind, list(map(self._value, node.values[:count])))
            except TypeError:  # one of its parts is gone
                return Gone()
        self._unfilled.append((copy, node, layout))
        return copy

    def _fill(self, copy: Any, node: _Node, layout: _Layout) -> None:
        values = list(map(self._value, node.values or ()))
        end = len(values) - len(node.names)
        start = end - len(layout.slots)
        if (fill := _RULES[layout.base].fill) is not None:
            fill(copy, values[:start])
        for descriptor, held in zip(layout.slots, values[start:end], strict=True):
            if held is not _UNSET:
                descriptor.__set__(copy, held)
        if node.names:
            own = object.__getattribute__(copy, "__dict__")
            own.update(zip(node.names, values[end:], strict=True))
