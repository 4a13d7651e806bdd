"""Watches what each instruction that Dynamo traces does with the values that it takes.

A value is *used whole* unless the instruction is one of the few that are known to read a single
key of it, or nothing at all. So an instruction that is not known here errs towards more checks.
"""

import dataclasses
import dis
from typing import Any

from ..runtime import is_constant

#: These only move the value, or compare its identity.
_BLIND = ("STORE_FAST", "IS_OP", "SWAP")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")


def source_of(variable: Any) -> Any:
    """Return the `Source` of an entry of Dynamo's stack, which may also be None or a null."""
    return getattr(variable, "source", None)


def is_known(variable: Any) -> bool:
    """Whether a variable is a constant. To ask a lazy one would make Dynamo guard it."""
    return variable.is_realized() and variable.is_python_constant()


def _is_null(variable: Any) -> bool:
    """Whether this is the null that Python pushes before or after a function that it calls."""
    return variable is None or type(variable).__name__ == "NullVariable"


def _is_key(variable: Any) -> bool:
    return is_known(variable) and is_constant(variable.as_python_constant())


@dataclasses.dataclass
class Uses:
    #: Dynamo's variables that were used whole, by id.
    whole: dict[int, Any] = dataclasses.field(default_factory=dict)
    #: The constant keys that were looked up, by the `Source` of their container.
    keys: dict[Any, list[Any]] = dataclasses.field(default_factory=dict)
    #: The sources that were searched, with `in`, for something other than a constant.
    searched: set[Any] = dataclasses.field(default_factory=set)
    #: The names that were looked up, found or not, by the `Source` of their owner.
    attributes: dict[Any, set[str]] = dataclasses.field(default_factory=dict)
    #: Each object with no source on which a name was looked up, and that name.
    sourceless_attributes: list[tuple[Any, str]] = dataclasses.field(default_factory=list)
    #: The names that were looked up on a tensor of the graph's own.
    tensor_attributes: set[str] = dataclasses.field(default_factory=set)
    #: The strings that were passed to any call, which may have taken them for names.
    strings: set[str] = dataclasses.field(default_factory=set)
    #: Each method `get` that has been loaded and its owner, by the id of the method.
    _getters: dict[int, tuple[Any, Any]] = dataclasses.field(default_factory=dict)

    def names(self) -> set[str]:
        """Return every name that may have been looked up on anything."""
        sourceless = (name for _, name in self.sourceless_attributes)
        return self.strings.union(*self.attributes.values(), sourceless, self.tensor_attributes)

    def attribute(self, owner: Any, name: str) -> None:
        if (source := source_of(owner)) is not None:
            self.attributes.setdefault(source, set()).add(name)
        elif owner.is_realized() and owner.unwrap().is_tensor():
            self.tensor_attributes.add(name)
        else:
            self.sourceless_attributes.append((vars(owner.unwrap()).get("value"), name))

    def instruction(self, instruction: Any, before: list[Any], after: list[Any]) -> None:
        """Note an instruction, given the stack before and after it. An error empties the second."""
        kept = 0
        while kept < min(len(before), len(after)) and before[kept] is after[kept]:
            kept += 1
        taken, name = before[kept:], instruction.opname
        if name in _BLIND:
            return
        if name == "BINARY_SUBSCR" or (name == "BINARY_OP" and _is_subscript(instruction)):
            taken = self._lookup(taken, container=before[-2], key=before[-1])
        elif name == "CONTAINS_OP":
            taken = self._search(taken, container=before[-1], key=before[-2])
        elif name in _ATTRIBUTE_LOADS:
            self.attribute(before[-1], instruction.argval)
            if instruction.argval == "get" and len(taken) == 1 and len(after) > kept:
                self._getters.update((id(each), (each, taken[0])) for each in after[kept:])
                return
        elif name.startswith("CALL"):
            taken = self._call(instruction, taken)
        for each in taken:
            used = self._getters.get(id(each), (each, each))[1]
            self.whole[id(used)] = used

    # Each of these returns those of the variables that are left to count as used whole.

    def _lookup(self, taken: list[Any], container: Any, key: Any) -> list[Any]:
        if (source := source_of(container)) is None or not _is_key(key):
            return taken
        self.keys.setdefault(source, []).append(key.as_python_constant())
        return [each for each in taken if each is not container]

    def _search(self, taken: list[Any], container: Any, key: Any) -> list[Any]:
        if (source := source_of(container)) is None or _is_key(key) or key is container:
            return self._lookup(taken, container, key)
        self.searched.add(source)
        return [each for each in taken if each is not container]

    def _call(self, instruction: Any, taken: list[Any]) -> list[Any]:
        constants = (each for each in taken if each is not None and each.is_realized())
        values = (vars(each.unwrap()).get("value") for each in constants)
        self.strings.update(each for each in values if type(each) is str and each.isidentifier())
        if instruction.opname not in ("CALL", "CALL_METHOD") or instruction.arg not in (1, 2):
            return taken
        arguments = taken[-instruction.arg :]
        callee = [each for each in taken[: -instruction.arg] if not _is_null(each)]
        if len(callee) != 1 or id(callee[0]) not in self._getters:
            return taken
        owner = self._getters[id(callee[0])][1]
        return [*self._lookup([owner], owner, arguments[0]), *arguments]


def _is_subscript(instruction: Any) -> bool:
    """Python 3.14 made it one more binary operator."""
    return dis._nb_ops[instruction.arg][0] == "NB_SUBSCR"  # type: ignore[attr-defined]
