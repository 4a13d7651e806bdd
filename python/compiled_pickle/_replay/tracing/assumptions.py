"""Guards what Dynamo relies on without a guard, as it can within one process."""

import operator
from types import FunctionType, ModuleType
from typing import Any

import torch

from .. import UnsupportedError, code
from ..content_guards import OPERATOR_NAMES, has_unchecked_state, is_compared_by_value
from ..runtime import is_constant, is_torchs
from .sources import Sources, is_dropped, is_dynamos_code, is_lazy, is_library, is_unpatched
from .trace import Trace

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")

#: Modules whose functions are followed when a graph calls them, as their callees can be patched.
_FOLLOWED = ("torch.nn.functional", "torch.functional", "torch._tensor", "torch._jit_internal")


def called_names(trace: Trace) -> set[str]:
    """Return the names that the graph's calls may look up on a tensor."""
    names = {target for target in trace.targets if isinstance(target, str)}
    for target in trace.targets:
        function = getattr(torch.Tensor, target, None) if isinstance(target, str) else target
        if isinstance(function, FunctionType):
            names.update(function.__code__.co_names)
    return names


class Assumptions:
    def __init__(self, sources: Sources, trace: Trace) -> None:
        self.sources, self.contents, self.steps = sources, sources.contents, sources.steps
        self.trace = trace
        self._followed: set[int] = set()

    def values_read(self) -> None:
        """Check every value that Dynamo read. It leaves some functions unguarded, and all that the
        standard library holds."""
        for source, value in self.trace.sourced.items():
            if self.sources.is_internal(source) or isinstance(value, torch.Tensor):
                continue
            if is_constant(value) and not is_dropped(source):
                continue  # it is guarded, or an input of the graph, or only passed on
            if callable(value) and getattr(value, "_dynamo_marked_constant", False):
                raise UnsupportedError(f"it assumes that the result of {source.name} is constant")
            if has_unchecked_state(value):
                kind = type(value).__name__
                raise UnsupportedError(f"no guard can check the {kind} in {source.name}")
            if (slot := self.sources.slot_if_any(source)) is None:
                self.trace.sourceless[id(value)] = value
                self.contents.unguarded.add(id(value))
            elif callable(value) or is_compared_by_value(value):
                self.contents.compare(slot)
            else:
                self.contents.of_type(slot)

    def reach_inlined(self) -> None:
        """Compare each function that Dynamo went through, and has a path to."""
        for _, source in self.trace.inlined:
            is_own = source is None or self.sources.is_dynamos(source)
            if not is_own and (slot := self.sources.slot_if_any(source)) is not None:
                self.contents.compare(slot)

    def hooks(self) -> None:
        """Check how many hooks each module has, as Dynamo does not notice a new one."""
        steps = self.steps
        classes = ((slot, type(steps.values[slot])) for slot in self.contents.instances)
        modules = [slot for slot, kind in classes if issubclass(kind, torch.nn.Module)]
        tables = [(steps.read("namespace", slot), name) for slot in modules for name in HOOKS]
        if modules:
            scope = steps.read("namespace", steps.module("torch.nn.modules.module"))
            tables += [(scope, f"_global{name}") for name in HOOKS]
        for namespace, name in tables:
            table = steps.read("key", namespace, name)
            steps.check("length", table, len(steps.values[table]))

    def traced_code(self, frame_code: Any, traced: list[Any]) -> None:
        """Compare all the code that Dynamo went through, or refuse if no step reaches it."""
        compared = set(map(id, code.with_nested(frame_code)))
        for function, source in self.trace.inlined:
            is_dynamos = source is not None and self.sources.is_dynamos(source)
            if is_dynamos and function.__code__.co_filename == operator.__file__:
                pass  # torch 2.16 has its own copy of the module, in pure Python
            elif (slot := self.sources.reached(function)) is not None:
                self.contents.compare(slot)
            elif is_torchs(function) and function.__qualname__ == "Module.__init__":
                self.steps.known(self.sources.by_name(function), "is_torchs")  # Dynamo wraps it
            elif not is_dynamos_code(function.__code__):
                raise UnsupportedError(f"no guard leads to {function.__qualname__}")
            compared.update(map(id, code.with_nested(function.__code__)))
        for each in traced:
            if id(each) not in compared and not is_dynamos_code(each):
                raise UnsupportedError(f"no guard leads to the code of {each.co_name}")

    def values_without_source(self) -> None:
        for value in self.trace.sourceless.values():
            if (slot := self.steps.slot_of(value)) is not None:
                self.contents.compare(slot)
            elif isinstance(value, type) and not is_library(value.__module__):
                raise UnsupportedError(f"no guard leads to the class {value.__qualname__}")

    def graph_calls(self) -> None:
        """Compare the Python functions that the graph calls, which ran only as it was compiled."""
        steps = self.steps
        tensor = steps.read("attribute", steps.module("torch"), "Tensor")
        self.contents.compare(tensor)
        methods = steps.read("namespace", tensor)
        for name in sorted(called_names(self.trace) | OPERATOR_NAMES):
            if type(method := steps.values[methods].get(name)) is FunctionType and (
                name not in OPERATOR_NAMES or not is_torchs(method)
            ):
                self._follow(steps.read("key", methods, name))
        for target in self.trace.targets:
            if type(target) is FunctionType and (slot := self.sources.reached(target)) is not None:
                self._follow(slot)

    def _follow(self, slot: int) -> None:
        steps, function = self.steps, self.steps.values[slot]
        if slot in self._followed:
            return
        self._followed.add(slot)
        self.contents.compare(slot)
        if not is_unpatched(function):
            raise UnsupportedError(f"its graph leads to {function.__qualname__}, a patch on torch")
        if function.__globals__.get("__name__") not in _FOLLOWED:
            return
        scope = steps.read("attribute", slot, "__globals__")
        found = [self._at(scope, chain) for chain in code.global_reads(function.__code__)]
        for each in (*found, *self.contents.cells(slot)):
            if each is not None and type(steps.values[each]) is FunctionType:
                self._follow(each)
            elif each is not None and not isinstance(steps.values[each], type):
                self.contents.compare(each)

    def _at(self, scope: int, chain: tuple[str, ...]) -> int | None:
        """Follow a global's attributes through modules, without making one load anything."""
        steps, slot = self.steps, None
        for name in chain:
            if is_lazy(steps.values[scope], name):
                return None
            if name not in steps.values[scope]:
                steps.check("lacks_key", scope, name)
                return None
            slot = steps.read("key", scope, name)
            if not isinstance(steps.values[slot], ModuleType):
                break
            scope = steps.read("namespace", slot)
        return slot
