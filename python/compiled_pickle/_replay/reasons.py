"""Says in words which guard of a stored frame failed."""

import re
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

from . import runtime
from .steps import Row

READS = {
    "attribute": "{0}.{1}",
    "generic_attribute": "{0}.{1}",
    "item": "{0}[{1!r}]",
    "key": "{0}[{1!r}]",
    "namespace": "vars({0})",
    "type": "type({0})",
    "module": "{1}",
    "result": "{1[0]}({0})",
    "slots": "",
}
_FAULTS = {
    "has_key": "{0} lacks the key {1!r}",
    "lacks_key": "{0} has a new key {1!r}",
    "lacks_attribute": "{0} has a new attribute {1!r}",
    "has_digest": "{0} has changed",
    "returns": "{0} returned {1[2]}, and no longer does",
    "answers": "{1[0]}() of an object was {1[1]}, and no longer is",
    "have_own_memory": "an input that it writes to shares memory with another",
    "are_subclasses": "a class has been registered with an abstract base class",
}


def _short(name: str) -> str:
    """Shorten a result of `name_of`, such as "builtins.int as int"."""
    return re.sub(r"\b(\w+) as \1\b", r"\1", name).removeprefix("builtins.")


class _Failure:
    def __init__(
        self, rows: Sequence[Row], names: Sequence[str], read: Callable[[int], Any]
    ) -> None:
        self.read = read
        self.paths = ["globals()", *names]
        self.gathered: dict[int, tuple[int, ...]] = {}
        for operation, slot, argument in rows:
            if operation == "slots":
                self.gathered[len(self.paths)] = argument
            if operation in READS:
                self.paths.append(READS[operation].format(self.paths[slot], argument))

    def of_test(self, slot: int, name: str, arguments: tuple[Any, ...]) -> str:
        if name == "has_global_state":
            changed = runtime.global_state(*arguments).reason().split()
            return f"torch's global state differs in {', '.join(changed)}"
        if name == "is_named":
            now, then = runtime.name_of(self.read(slot)), arguments[0]
            return f"{self.paths[slot]} is {_short(now)}, and was {_short(then)}"
        if name == "are_tensors":
            for each, wanted in zip(self.gathered[slot], arguments[0], strict=True):
                if misfit := runtime.tensor_misfit(self.read(each), wanted):
                    return f"{self.paths[each]} {misfit}"
            return "two tensors that were distinct are now one"
        if name == "have_shapes":
            names, conditions = arguments
            holds = (runtime.shape_test(names, [each])(*self.read(slot)) for each in conditions)
            return f"it needs {conditions[list(holds).index(False)].replace('L_', '')}"
        return _FAULTS.get(name, "{0} has changed").format(self.paths[slot], arguments)

    def of_row(self, operation: str, slot: int, argument: Any) -> str:
        path = self.paths[slot]
        if operation in READS:
            return f"{READS[operation].format(path, argument)} is missing"
        if operation in ("passes", "known"):
            return self.of_test(slot, *argument)
        if operation == "equals":
            return f"{path} is {reprlib.repr(self.read(slot))}, and was {reprlib.repr(argument)}"
        if operation == "length":
            return f"{path} has the length {len(self.read(slot))}, and had {argument}"
        if operation == "has_type":
            now, then = runtime.name_of(type(self.read(slot))), runtime.name_of(self.read(argument))
            return f"type({path}) is {_short(now)}, and was {_short(then)}"
        if operation == "same":
            return f"{path} is no longer {self.paths[argument]}"
        if operation == "key_count":
            present = sorted(argument[0].intersection(self.read(slot)))
            return f"{path} has gained or lost one of {', '.join(present) or 'its members'}"
        if operation == "distinct":
            first: dict[int, int] = {}
            for each in argument:
                if (earlier := first.setdefault(id(self.read(each)), each)) != each:
                    return f"{self.paths[each]} is now the same object as {self.paths[earlier]}"
        return _FAULTS[operation].format(path, argument)


def of_step(
    rows: Sequence[Row], step: int, names: Sequence[str], read: Callable[[int], Any]
) -> str:
    """Say why a step failed. `read` returns the value of any slot that is filled before it."""
    failure = _Failure(rows[:step], names, read)
    try:
        return failure.of_row(*rows[step])
    except Exception:  # the value is not even of the kind that was traced
        return f"{failure.paths[rows[step][1]]} has changed"
