"""Guards what Dynamo relies on without a guard, as it can within one process."""

import re
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch

from ..._kernels.replay import UnsupportedError, code
from ..._kernels.replay.contents import OPERATOR_NAMES
from .runtime import answer, is_constant, is_torchs
from .sources import NotReachedError, Sources, is_dropped, is_dynamos_code, is_library, links
from .tracing import Trace

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")

#: Modules whose functions are followed when a graph calls them, as their callees can be patched.
_FOLLOWED = ("torch.nn.functional", "torch.functional", "torch._tensor", "torch._jit_internal")

_ALWAYS_IMPORTED = ("_C", "_VF", "_nn", "nn", "functional")

#: Functions that ask about the process, such as `get_world_size` and `is_available`.
_QUERY = re.compile(r"_*(is|are|get|has|current)_.*|.*_(enabled|available|count)")
#: Those among them whose answer the guards on global state fix, and the frame may itself change.
_GUARDED_QUERY = re.compile(
    r".*(grad_|autocast|inference_mode|deterministic|torch_function|default_dtype|dynamic_layer).*"
)


def _is_unpatched(function: FunctionType) -> bool:
    return is_library(str(function.__globals__.get("__name__")))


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

    def _slot(self, source: Any) -> int | None:
        """A source that Dynamo has put no guard on may lead nowhere."""
        try:
            return self.sources.slot(source)
        except (NotReachedError, AttributeError, LookupError, TypeError):
            return None

    def values_read(self) -> None:
        """Dynamo leaves some functions unguarded, and all that the standard library holds."""
        for source, value in self.trace.sourced.items():
            if self.sources.is_dynamos(source) or isinstance(value, torch.Tensor):
                continue
            if type(links(source)[-1]).__name__ == "SyntheticLocalSource":
                continue
            if is_constant(value) and not is_dropped(source):
                continue  # it is guarded, or an input of the graph, or only passed on
            if getattr(value, "_dynamo_marked_constant", False) if callable(value) else False:
                raise UnsupportedError(f"it assumes that the result of {source.name} is constant")
            if (slot := self._slot(source)) is None:
                self.trace.sourceless[id(value)] = value
                self.contents.unguarded.add(id(value))
            elif callable(value) or isinstance(value, ModuleType) or is_constant(value):
                self.contents.compare(slot)
            else:
                self.contents.of_type(slot)

    def reach_inlined(self) -> None:
        for _, source in self.trace.inlined:
            is_own = source is None or self.sources.is_dynamos(source)
            if not is_own and (slot := self._slot(source)) is not None:
                self.contents.compare(slot)

    def absences(self, traced: list[CodeType]) -> None:
        """Dynamo does not always guard that a dict lacks a key, or a module an attribute."""
        steps = self.steps
        for source, key in self.trace.lookups:
            if self.sources.is_dynamos(source):
                continue
            slot = self.sources.slot(source)
            if is_constant(key) and isinstance(steps.values[slot], dict):
                is_held = dict.__contains__(steps.values[slot], key)  # the frame may delete it
                steps.check("has_key" if is_held else "lacks_key", slot, key)
            else:
                self.contents.keys(slot)
        probed = sorted({name for each in traced for name in code.probed_names(each)})
        for value in self.trace.sourced.values():
            if (slot := steps.slot_of(value)) is None:
                continue
            if isinstance(value, dict) and not any(map(is_constant, dict.keys(value))):
                self.contents.keys(slot)
            elif isinstance(value, ModuleType):
                scope = steps.read("namespace", slot)
                for name in (each for each in probed if not _is_lazy(vars(value), each)):
                    steps.check("has_key" if name in vars(value) else "lacks_key", scope, name)

    def hooks(self) -> None:
        """Dynamo does not notice a hook that is added to a module."""
        steps = self.steps
        modules = [s for s in self.contents.instances if _is_module(steps.values[s])]
        for slot in modules:
            namespace = steps.read("namespace", slot)
            for name in HOOKS:
                table = steps.read("key", namespace, name)
                steps.check("length", table, len(steps.values[table]))
        if modules:
            scope = steps.read("namespace", steps.module("torch.nn.modules.module"))
            for name in HOOKS:
                table = steps.read("key", scope, f"_global{name}")
                steps.check("length", table, len(steps.values[table]))

    def _reached(self, function: Any) -> int | None:
        """Return the slot of a function that Dynamo used, which must be compared."""
        if self.steps.slot_of(function) is None and type(function) is FunctionType:
            if is_dynamos_code(function.__code__):
                return None
            if _is_unpatched(function) and "<" not in function.__qualname__:
                self.sources.by_name(function)
        return self.steps.slot_of(function)

    def traced_code(self, own: Any, traced: list[Any]) -> None:
        """All code that Dynamo went through must be compared where the frame finds it."""
        compared = set(map(id, code.with_nested(own)))
        for function, _ in self.trace.inlined:
            if (slot := self._reached(function)) is not None:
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
        """What a graph calls is run once, when it is compiled."""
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
            if type(target) is FunctionType and (slot := self._reached(target)) is not None:
                self._follow(slot)

    def _follow(self, slot: int) -> None:
        steps, function = self.steps, self.steps.values[slot]
        if slot in self._followed:
            return
        self._followed.add(slot)
        self.contents.compare(slot)
        if not _is_unpatched(function):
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
            if _is_lazy(steps.values[scope], name):
                return None
            if name not in steps.values[scope]:
                steps.check("lacks_key", scope, name)
                return None
            slot = steps.read("key", scope, name)
            if not isinstance(steps.values[slot], ModuleType):
                break
            scope = steps.read("namespace", slot)
        return slot

    def folded_calls(self) -> None:
        """Ask again what Dynamo asked once."""
        from torch._dynamo.variables.torch import tracing_state_functions

        for function, args, kwargs, result in self.trace.folded:
            name = getattr(function, "__name__", "")
            is_installation = name in ("find_spec", "version")  # which is slow to ask about
            if not (is_installation or _QUERY.fullmatch(name)) or _GUARDED_QUERY.fullmatch(name):
                continue
            if function in tracing_state_functions():
                continue
            if not is_constant((args, tuple(kwargs.values()))):
                if name in ("get_rank", "get_world_size"):
                    raise UnsupportedError(f"it depends on {name} of a process group")
                continue
            slot = self._source_of(function)
            if slot is None or answer(function(*args, **kwargs)) != answer(result):
                raise UnsupportedError(f"it depends on the result of {name}")
            check = self.steps.known if is_installation else self.steps.passes
            check(slot, "returns", args, kwargs, answer(result))

    def _source_of(self, function: Any) -> int | None:
        found = (source for source, value in self.trace.sourced.items() if value is function)
        source = next((each for each in found if not self.sources.is_dynamos(each)), None)
        return self._reached(function) if source is None else self.sources.slot(source)


def _is_lazy(scope: dict[str, Any], name: str) -> bool:
    """Whether it is a submodule that a package has only once somebody has imported it."""
    return f"{scope.get('__name__')}.{name}" in sys.modules and name not in _ALWAYS_IMPORTED


def _is_module(value: object) -> bool:
    return issubclass(type(value), torch.nn.Module)
