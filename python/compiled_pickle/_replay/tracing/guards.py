"""Translates each kind of Dynamo's guards into steps. One that is not here refuses the frame."""

import ast
import functools
from typing import Any

import torch

from .. import UnsupportedError, runtime
from ..steps import GLOBALS
from .sources import Sources, constant, links

#: `GLOBAL_STATE` covers these, or else `runtime.obstacle`, or they bear on a backward pass only.
_COVERED = frozenset(
    {"GRAD_MODE", "DETERMINISTIC_ALGORITHMS", "GLOBAL_STATE", "SHAPE_ENV"}
    | {"DEFAULT_DEVICE", "TORCH_FUNCTION_STATE", "DUAL_LEVEL", "AUTOGRAD_SAVED_TENSORS_HOOKS"}
    | {"FX_ANNOTATION"}  # labels on the graph's nodes
)
_BY_CONTENT = frozenset(
    {"BOOL_MATCH", "NONE_MATCH", "CONSTANT_MATCH", "EQUALS_MATCH", "DICT_VERSION"}
    | {"ID_MATCH", "FUNCTION_MATCH", "CLASS_MATCH", "MODULE_MATCH", "CLOSURE_MATCH"}
    | {"BUILTIN_MATCH"}
)


class _NamedRoots(ast.NodeTransformer):
    """Replaces L['x'] and G['y'] in a guard on shapes by names, and finds their slots."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.slots: dict[str, int] = {}

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node:
            case ast.Subscript(ast.Name("L" | "G" as scope), ast.Constant(str(name))):
                read = self.sources.local if scope == "L" else self.sources.named_global
                alias = f"{scope}_{name if name.isidentifier() else len(self.slots)}"
                self.slots[alias] = read(name)
                return ast.Name(alias)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in runtime.SHAPE_NAMES and node.id != "___as_tensor":
            raise UnsupportedError(f"a guard on shapes calls {node.id}")
        return node


class Guards:
    """Has a method for each kind of guard, named after it."""

    def __init__(self, sources: Sources, output: Any) -> None:
        self.sources, self.contents, self.steps = sources, sources.contents, sources.steps
        self.output = output
        self.tensors: dict[int, tuple[Any, ...]] = {}
        self._checked = 0

    def add(self, guard: Any) -> None:
        kind, source = guard.create_fn_name(), guard.originating_source
        if kind in _COVERED or self.sources.is_dynamos(source):
            return
        if self.sources.is_registry_key(source):
            return
        given = guard.create_fn.keywords if isinstance(guard.create_fn, functools.partial) else {}
        if kind in _BY_CONTENT:
            self.contents.compare(self.sources.slot(source), whole=True)
        elif translate := getattr(self, f"_{kind.lower()}", None):
            translate(self.sources.slot(source), source, **given)
        else:
            raise UnsupportedError(f"it has a {kind} guard on {source.name or 'global state'}")

    def _type_match(self, slot: int, source: Any) -> None:
        self.contents.of_type(slot)

    def _not_none_match(self, slot: int, source: Any, value: Any = None) -> None:
        self.steps.passes(slot, "is_not_none")

    _weakref_alive = _not_none_match

    def _hasattr(self, slot: int, source: Any, attr: str) -> None:
        self.contents.of_type(slot)
        self.steps.attribute_if_any(slot, attr)

    def _not_present_in_generic_dict(self, slot: int, source: Any, attr: str) -> None:
        self.contents.of_type(slot)
        self.steps.check("lacks_key", self.steps.read("namespace", slot), attr)

    def _dict_contains(self, slot: int, source: Any, key: Any) -> None:
        self.contents.presence_of_key(slot, constant(key))

    _dict_not_contains = _set_contains = _set_not_contains = _dict_contains

    def _sequence_length(self, slot: int, source: Any) -> None:
        value = self.steps.values[slot]
        if not isinstance(value, dict):
            self.contents.of_type(slot)
        if not self.sources.is_registry(slot):
            self.steps.check("length", slot, len(value))

    # By default Dynamo leaves this one unchecked.
    _empty_nn_module_hooks_dict = _sequence_length

    def _tuple_iterator_len(self, slot: int, source: Any) -> None:
        self.contents.of_type(slot)
        self._sequence_length(self.steps.result(slot, "remaining"), source)

    def _dict_keys_match(self, slot: int, source: Any) -> None:
        """Check which keys a dict has. Where their order matters, `check_order` is called too."""
        mapping = self.steps.values[slot]
        if not isinstance(mapping, dict) or not runtime.is_constant(tuple(dict.keys(mapping))):
            self.contents.keys(slot)
            return
        self.steps.check("length", slot, dict.__len__(mapping))
        for key in dict.keys(mapping):
            self.steps.check("has_key", slot, key)

    def _mapping_keys_check(self, slot: int, source: Any) -> None:
        self.contents.of_type(slot)
        self.contents.keys(slot)

    def _duplicate_input(self, slot: int, source: Any, source_b: Any) -> None:
        if not self.sources.is_dynamos(source_b) and (other := self.sources.slot(source_b)) != slot:
            self.steps.check("same", other, slot)

    def _tensor_match(self, slot: int, source: Any, value: Any = None) -> None:
        from torch._dynamo.guards import convert_to_concrete_values

        tensor = self.steps.values[slot]
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise UnsupportedError(f"{source.name} is a {type(tensor).__name__}")
        if any(link.is_dict_key() for link in links(source)):
            raise UnsupportedError(f"it depends on which tensor {source.name} is")
        if self.steps.slot_of(type(tensor)) is None:
            self.contents.compare(self.steps.type_of(slot))
        layout = self.output.input_source_to_sizes_strides[source]
        wanted = (
            type(tensor) is torch.nn.Parameter,
            runtime.tensor_kind(tensor),
            tuple(convert_to_concrete_values(layout["size"])),
            tuple(convert_to_concrete_values(layout["stride"])),
        )
        if self.tensors.setdefault(slot, wanted) != wanted:
            raise UnsupportedError(f"{source.name} is traced with two shapes")

    def check_order(self, source: Any) -> None:
        slot = self.sources.slot(source)
        self.contents.of_type(slot)
        if not self.sources.is_registry(slot):
            self.contents.keys(slot)

    def check_tensors(self) -> None:
        """Check, in one step, the tensors that have been added since the last call."""
        slots = list(self.tensors)[self._checked :]
        self._checked = len(self.tensors)
        if slots:
            wanted = tuple(self.tensors[slot] for slot in slots)
            self.steps.passes(self.steps.gather(slots), "are_tensors", wanted)

    def check_global_state(self) -> None:
        state = self.output.global_state_guard.__getstate__()
        self.steps.passes(GLOBALS, "has_global_state", state)

    def check_shapes(self, conditions: list[str]) -> None:
        if conditions:
            roots = _NamedRoots(self.sources)
            named = tuple(ast.unparse(roots.visit(ast.parse(each))) for each in conditions)
            values = self.steps.gather(list(roots.slots.values()))
            self.steps.passes(values, "have_shapes", tuple(roots.slots), named)

    def check_memory(self, written: list[Any]) -> None:
        """Check that no other input shares the memory of one that the graph writes to."""
        slots = dict.fromkeys(map(self.sources.slot, written))
        if slots:
            tensors = self.steps.gather(list(slots | self.tensors))
            if not runtime.FUNCTIONS["have_own_memory"](len(slots), self.steps.values[tensors]):
                raise UnsupportedError("it writes to an input that shares memory with another")
            self.steps.passes(tensors, "have_own_memory", len(slots))
